<?php

// Handles jobs one after another. An exception fails the job, not the process.

declare(strict_types=1);

/** @param array{uuid: string, job: string, attempt: int, args: array<string, mixed>} $job */
function handle(array $job): void
{
    echo "running {$job['job']} with ", json_encode($job['args']), "\n";
}

$replies = fopen('php://fd/3', 'w');
while (($line = fgets(STDIN)) !== false) {
    $job = json_decode($line, true, 1024, JSON_THROW_ON_ERROR);
    // Other statuses: "fail" (no retry), and "release" with "after" in seconds.
    $reply = ['status' => 'done'];
    try {
        handle($job);
    } catch (Throwable $error) {
        fwrite(STDERR, "$error\n");
        $reply = ['status' => 'error', 'message' => $error->getMessage()];
    }
    fwrite($replies, json_encode(['uuid' => $job['uuid']] + $reply, JSON_INVALID_UTF8_SUBSTITUTE)."\n");
}

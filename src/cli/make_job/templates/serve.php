<?php

// Handles jobs one after another. An exception fails the job, not the process.

declare(strict_types=1);

// The worker takes a crash's cause from stderr, wherever php.ini would send it.
ini_set('log_errors', '1');
ini_set('error_log', '');
ini_set('display_errors', '0');

/** @param array{uuid: string, job: string, attempt: int, args: array<string, mixed>} $job */
function handle(array $job): void
{
    echo "running {$job['job']} with ", json_encode($job['args']), "\n";
}

$replies = fopen('php://fd/3', 'w');
while (($line = fgets(STDIN)) !== false) {
    $job = json_decode($line, true, 1024, JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
    // Other statuses: "fail" (no retry), and "release" with "after" in seconds.
    $reply = ['status' => 'done'];
    try {
        handle($job);
    } catch (Throwable $error) {
        fwrite(STDERR, "$error\n");
        $reply = ['status' => 'error', 'message' => get_debug_type($error).': '.$error->getMessage()];
    }
    fwrite($replies, json_encode(['uuid' => $job['uuid']] + $reply, JSON_INVALID_UTF8_SUBSTITUTE)."\n");
}

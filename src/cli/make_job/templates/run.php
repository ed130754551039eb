<?php

// Handles one job. An exception, or any exit status but 0, is a failure.

declare(strict_types=1);

/** @param array{uuid: string, job: string, attempt: int, args: array<string, mixed>} $job */
function handle(array $job): void
{
    echo "running {$job['job']} with ", json_encode($job['args']), "\n";
}

handle(json_decode(stream_get_contents(STDIN), true, 1024, JSON_THROW_ON_ERROR));

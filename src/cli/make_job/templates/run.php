<?php

// Handles one job. An exception, or any exit status but 0, is a failure.

declare(strict_types=1);

// The worker takes a failure's cause from stderr, wherever php.ini would send it.
ini_set('log_errors', '1');
ini_set('error_log', '');
ini_set('display_errors', '0');

/** @param array{uuid: string, job: string, attempt: int, args: array<string, mixed>} $job */
function handle(array $job): void
{
    echo "running {$job['job']} with ", json_encode($job['args']), "\n";
}

handle(json_decode(stream_get_contents(STDIN), true, 1024, JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING));

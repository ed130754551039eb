<?php

// Boots a Laravel app (8 to 13, PHP 7.4 and later) once, then answers each request line on stdin with a line on
// descriptor 3. claimtag owns the reservation, the timeout and the failure record; Laravel does everything else.

namespace Claimtag;

use Illuminate\Bus\{Batchable, Queueable};
use Illuminate\Contracts;
use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Database\Eloquent\ModelNotFoundException;
use Illuminate\Database\Events\TransactionBeginning;
use Illuminate\Queue;
use Illuminate\Support\{Arr, ConfigurationUrlParser, Facades\Context, Str};
use Throwable;

function reply(array $reply)
{
    static $replies;
    $replies ??= fopen('php://fd/3', 'w');
    fwrite($replies, json_encode($reply, JSON_INVALID_UTF8_SUBSTITUTE)."\n");
}

// PostgreSQL refuses NUL, which the name of an anonymous class contains.
function describe($exception)
{
    return str_replace("\0", '', (string) $exception);
}

// Whether there was a transaction to roll back.
function rollBack()
{
    $wasOpen = false;
    foreach (app('db')->getConnections() as $connection) {
        if ($connection->transactionLevel() > 0) {
            $wasOpen = true;
            rescue(fn () => $connection->rollBack(0), fn () => $connection->disconnect());
        }
    }

    return $wasOpen;
}

// SQLite refuses a write at once if anybody has written since the transaction began to read, but waits for the lock if
// the write comes first. This one changes nothing, so it is safe even if the app defers the event. The table is in
// every file that has Laravel's own.
function beginAsWriter(TransactionBeginning $event)
{
    if ($event->connection->getDriverName() === 'sqlite' && $event->connection->transactionLevel() === 1) {
        rescue(fn () => $event->connection->getPdo()->exec('delete from sqlite_sequence where 0'), null, false);
    }
}

// A job can silence the event that beginAsWriter() hears, and a batch must be counted all the same.
function countPatiently($count)
{
    retry(2000, $count, 5, fn ($e) => Str::containsAll($e->getMessage(), ['database is locked', 'failed_job_ids']));
}

// The part of the configuration that claimtag relies on, in its own shape and without credentials.
function settings($connection)
{
    $servers = fn ($all) => array_map(function ($server) {
        $server = rescue(fn () => (new ConfigurationUrlParser)->parseConfiguration($server), [], false);
        $keys = ['driver', 'scheme', 'host', 'port', 'unix_socket', 'path', 'database', 'prefix'];

        return (object) Arr::only(($server['write'] ?? []) + $server, $keys);
    }, array_filter($all, 'is_array'));
    $named = fn ($path, $name, $keys) => [$name => (object) Arr::only(config("$path.$name") ?? [], explode(' ', $keys))];
    $store = config('cache.default') ?? 'null';

    return [
        'version' => app()->version(),
        'default_connection' => config('queue.default'),
        'storage' => storage_path(),
        'app' => ['timezone' => config('app.timezone')],
        'queue' => [
            'default' => $connection,
            'connections' => $named('queue.connections', $connection, 'driver connection table queue retry_after'),
        ] + $named('queue', 'failed', 'driver database table') + $named('queue', 'batching', 'database table'),
        'database' => [
            'default' => config('database.default'),
            'connections' => $servers(config('database.connections', [])),
            'redis' => $named('database.redis', 'options', 'prefix') + $servers(config('database.redis', [])),
        ],
        'cache' => [
            'default' => $store,
            'prefix' => config('cache.prefix'),
            'stores' => $named('cache.stores', $store, 'driver connection lock_connection table lock_table path prefix'),
        ],
    ];
}

// Registered before Laravel's own, which needs memory and may exit.
$pid = getmypid();
$unanswered = ['uuid' => null];
register_shutdown_function(function () use ($pid, &$unanswered) {
    if ($unanswered && getmypid() === $pid) {
        ini_set('memory_limit', '-1');
        $error = error_get_last();
        $cause = $error && $error['type'] & (E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR)
            ? "$error[message] in $error[file]:$error[line]"
            : 'the app called exit()';
        $message = "Symfony\\Component\\ErrorHandler\\Error\\FatalError: $cause";
        reply(['uuid' => $unanswered['uuid'] ?? null, 'status' => 'error', 'message' => $message, 'exiting' => true]);
    }
});

// Packages such as Telescope look at the command line to tell that they are in a worker.
$connection = getenv('CLAIMTAG_CONNECTION');
$_SERVER['argc'] = count($_SERVER['argv'] = ['artisan', 'queue:work', $connection]);
define('LARAVEL_START', microtime(true));
try {
    require getcwd().'/vendor/autoload.php';
    $app = require getcwd().'/bootstrap/app.php';
    // Ahead of the app's own listeners, which may read.
    $app['events']->listen(TransactionBeginning::class, fn ($event) => beginAsWriter($event));
    $app->make(Contracts\Console\Kernel::class)->bootstrap();
    $worker = $app['queue.worker']->setCache($app['cache.store']);
    $worker->setName('default');
    $settings = settings($connection);
} catch (Throwable $e) {
    $unanswered = null;
    reply(['uuid' => null, 'status' => 'error', 'message' => describe($e), 'exiting' => true]);
    exit(1);
}

// A reserved job whose delete(), release() and fail() only record what was asked.
class Job extends Queue\Jobs\Job implements Contracts\Queue\Job
{
    public $failure;
    public $after;
    public $remarks = [];
    private $request;
    private $payload;

    public function __construct($container, $connectionName, $request)
    {
        $this->container = $container;
        $this->connectionName = $connectionName;
        $this->queue = $request['queue'];
        $this->request = $request;
    }

    // On Redis, the id is in the payload.
    public function getJobId() { return $this->payload()['id'] ?? $this->request['id']; }

    public function getRawBody() { return $this->request['payload']; }

    public function attempts() { return $this->request['attempt']; }

    // Laravel decodes the payload anew for each field that it reads.
    public function payload() { return $this->payload ??= parent::payload(); }

    public function release($delay = 0)
    {
        parent::release($delay);
        $this->after = max(0, (int) $this->secondsUntil($delay));
    }

    public function fail($e = null)
    {
        if (! $this->isDeleted()) {
            $this->failure = $e ?: new Queue\ManuallyFailedException;
        }
        parent::fail($e);
    }

    public function rollBack()
    {
        if (rollBack()) {
            $this->remarks['warning'] = 'the job left a transaction open, which was rolled back';
        }
    }

    protected function resolve($class)
    {
        return $class === Queue\CallQueuedHandler::class && ! $this->container->bound($class)
            ? new Handler($this->container->make(Contracts\Bus\Dispatcher::class), $this->container)
            : parent::resolve($class);
    }
}

// What bookkeeping needs of a command that cannot be restored.
class Remains
{
    use Batchable, Queueable, Queue\InteractsWithQueue;
}

class Handler extends Queue\CallQueuedHandler
{
    // Bookkeeping comes next, and would be rolled back along with a transaction that the job left open.
    protected function dispatchThroughMiddleware($job, $command)
    {
        try {
            return parent::dispatchThroughMiddleware($job, $command);
        } finally {
            $job->rollBack();
        }
    }

    // Under `dispatch --sync`, claimtag runs the next link itself, where Laravel would queue it.
    protected function ensureNextJobInChainIsDispatched($command)
    {
        getenv('CLAIMTAG_CONNECTION') === 'sync' || parent::ensureNextJobInChainIsDispatched($command);
    }

    protected function ensureSuccessfulBatchJobIsRecorded($command)
    {
        countPatiently(fn () => parent::ensureSuccessfulBatchJobIsRecorded($command));
    }

    protected function ensureFailedBatchJobIsRecorded($uuid, $command, $e)
    {
        countPatiently(fn () => parent::ensureFailedBatchJobIsRecorded($uuid, $command, $e));
    }

    protected function handleModelNotFound($job, $e)
    {
        parent::handleModelNotFound($job, $e);
        if (! $job->hasFailed()) {
            // The exception has no id, but if only one tag is of its class, that is the one.
            $tag = '/"'.preg_quote((string) $e->getModel()).'";s:2:"id";(?|i:(\d+)|s:\d+:"(.*?)");/';
            $id = preg_match_all($tag, $job->payload()['data']['command'], $ids) === 1 ? " {$ids[1][0]}" : '';
            $job->remarks['discarded'] = class_basename((string) $e->getModel())."$id is gone";
        }
    }

    // Records an end that claimtag decided on: a failure if there is an exception, else a success.
    public function conclude(Job $job, array $request, $e)
    {
        $data = $job->payload()['data'] ?? null;
        $hasCommand = is_string($data['command'] ?? null) && Str::endsWith($job->getName(), '@call');
        $command = $hasCommand ? rescue(fn () => $this->getCommand($data), null, false) : null;
        $isIntact = is_object($command) && ! $command instanceof \__PHP_Incomplete_Class;
        if ($e && empty($request['moved']) && ($isIntact || ! $hasCommand)) {
            return $job->fail($e);
        }
        $e && $job->markAsFailed();
        $job->delete();
        try {
            if (! $hasCommand) {
                return;
            }
            if ($isIntact) {
                $this->ensureUniqueJobLockIsReleased($command);
            } else {
                $command = $this->salvage($data['command']);
            }
            $this->setJobInstanceIfNecessary($job, $command);
            if ($e) {
                $this->ensureFailedBatchJobIsRecorded((string) $job->uuid(), $command, $e);
                $this->ensureChainCatchCallbacksAreInvoked((string) $job->uuid(), $command, $e);
            } else {
                empty($request['discarded']) && $this->ensureNextJobInChainIsDispatched($command);
                $this->ensureSuccessfulBatchJobIsRecorded($command);
            }
        } finally {
            $e && event(new Queue\Events\JobFailed($job->getConnectionName(), $job, $e));
        }
    }

    // Frees the unique lock of a command whose class or row is gone, and returns its chain and batch.
    private function salvage($text)
    {
        $text = Str::startsWith($text, 'O:') ? $text : decrypt($text);
        $properties = (array) @unserialize($text, ['allowed_classes' => false]);
        $class = Arr::pull($properties, '__PHP_Incomplete_Class_Name');
        if (! $class) {
            throw new \UnexpectedValueException('the command in the payload cannot be unserialized');
        }
        $properties = array_map(fn ($value) => rescue(fn () => unserialize(serialize($value)), null, false), $properties);
        rescue(fn () => $this->unlock($class, $properties));
        $remains = new Remains;
        foreach (['batchId', 'chained', 'chainConnection', 'chainQueue', 'chainCatchCallbacks'] as $name) {
            $remains->$name = $properties[$name] ?? $remains->$name;
        }

        return $remains;
    }

    private function unlock($class, array $properties)
    {
        if (class_exists($class) && ! is_a($class, ShouldBeUnique::class, true)) {
            return;
        }
        // Context is inherited, so the lock that it names may be that of the job that dispatched this one.
        $named = class_exists(Context::class) ? Context::getHidden('laravel_unique_job_key') : null;
        if ($named && (class_exists($class) || Str::contains($named, ":$class:"))) {
            return $this->ensureUniqueJobLockIsReleasedViaContext();
        }
        if (! class_exists($class)) {
            $id = ((int) app()->version() >= 11 ? ':' : '').($properties['uniqueId'] ?? '');

            return cache()->lock("laravel_unique_job:$class$id")->forceRelease();
        }
        // uniqueId() mostly reads a model's key, so a row that is gone is played by a model with nothing else.
        $command = (new \ReflectionClass($class))->newInstanceWithoutConstructor();
        $command->__unserialize(array_map(function ($tag) use ($command) {
            try {
                return $tag instanceof Contracts\Database\ModelIdentifier && ! is_array($tag->id)
                    ? $command->restoreModel($tag)
                    : $tag;
            } catch (ModelNotFoundException $e) {
                $model = $e->getModel();

                return (new $model)->newFromBuilder([(new $model)->getKeyName() => $tag->id]);
            }
        }, $properties));
        $this->ensureUniqueJobLockIsReleased($command);
    }
}

// The exception that `Class: text` names. Laravel 8 and 9 report a timeout as MaxAttemptsExceededException.
function exceptionFor(Job $job, $message)
{
    if (! preg_match('/^(Illuminate\\\\Queue\\\\(?:TimeoutExceeded|MaxAttemptsExceeded|ManuallyFailed)Exception): (.*)/', $message, $named)) {
        return new \RuntimeException(preg_replace('/^RuntimeException: /', '', $message));
    }
    $class = class_exists($named[1]) ? $named[1] : Queue\MaxAttemptsExceededException::class;
    $e = new $class($named[2]);
    property_exists($e, 'job') && $e->job = $job;

    return $e;
}

// Tells the app of what claimtag has decided about a job that is not running.
function followUp(Job $job, array $request)
{
    if (class_exists(Context::class)) {
        rescue(fn () => Context::hydrate($job->payload()['illuminate:log:context'] ?? null));
    }
    $message = $request['message'] ?? '';
    $hasTimedOut = $request['op'] === 'timedout'
        || empty($request['moved']) && Str::startsWith($message, Queue\TimeoutExceededException::class.':');
    if ($request['op'] !== 'timedout') {
        app(Handler::class)->conclude($job, $request, $request['op'] === 'fail' ? exceptionFor($job, $message) : null);
    }
    // The event came with Laravel 10.
    if ($hasTimedOut && class_exists(Queue\Events\JobTimedOut::class)) {
        event(new Queue\Events\JobTimedOut($job->getConnectionName(), $job, $request['timeout']));
    }
}

// One turn of Worker::daemon(), run as the app's worker to reach its protected parts.
$serve = (function (array $request, Queue\WorkerOptions $options) use ($app, $connection) {
    $job = new Job($app, $connection, $request);
    $isFire = $request['op'] === 'fire';
    $error = null;
    try {
        if ($isFire && $this->events->until(new Queue\Events\Looping($connection, $job->getQueue(), $options)) === false) {
            return ['status' => 'release', 'after' => $options->sleep, 'untried' => true];
        }
        isset($this->resetScope) && ($this->resetScope)();
        if ($isFire) {
            if (method_exists($this, 'raiseAfterJobPopEvent')) {
                $this->raiseBeforeJobPopEvent($connection, $job->getQueue());
                $this->raiseAfterJobPopEvent($connection, $job);
            }
            property_exists($this, 'currentJob') && $this->currentJob = $job;
            property_exists($this, 'jobsProcessed') && $this->jobsProcessed++;
            $this->process($connection, $job, $options);
        } else {
            followUp($job, $request);
        }
    } catch (Throwable $error) {
        if (Queue\Worker::$reportJobExceptions ?? true) {
            rescue(fn () => $this->exceptions->report($error), null, false);
        }
        $this->stopWorkerIfLostConnection($error);
    }
    property_exists($this, 'currentJob') && $this->currentJob = null;
    $job->rollBack();
    $cause = $error ? ['message' => describe($error)] : [];

    if ($isFire && $job->failure) {
        return ['status' => 'fail', 'message' => describe($job->failure)];
    }
    if ($isFire && $job->isReleased()) {
        return ['status' => 'release', 'after' => $job->after] + $cause + $job->remarks;
    }
    if ($isFire ? $job->isDeleted() : ! $error) {
        return ['status' => 'done'] + $job->remarks;
    }

    // Under artisan, a string job that does not delete itself comes back when its reservation ends.
    return $error
        ? ['status' => 'error'] + $cause
        : ['status' => 'release', 'after' => (int) config("queue.connections.$connection.retry_after", 90)];
})->bindTo($worker, $worker);

$options = new Queue\WorkerOptions;
$queue = config("queue.connections.$connection.queue", 'default');
// A service manager may send TERM to every process, and then the job finishes as it does under artisan. When claimtag
// means to stop the job, it sends URG first.
if (function_exists('pcntl_signal') && function_exists('pcntl_async_signals') && function_exists('posix_kill')) {
    pcntl_signal(SIGURG, fn () => posix_kill(getmypid(), SIGKILL), false);
    (fn () => $this->listenForSignals($connection, $queue, $options))->call($worker);
}
if (class_exists(Queue\Events\WorkerStarting::class)) {
    event(new Queue\Events\WorkerStarting($connection, $queue, $options));
}
$unanswered = null;
reply(['ready' => $settings]);

// If stdin is a socket, PHP would stop waiting after a minute.
stream_set_timeout(STDIN, -1);
for ($exiting = false; ! $exiting && ($line = fgets(STDIN)) !== false; $unanswered = null) {
    $unanswered = $request = json_decode($line, true, 512, JSON_THROW_ON_ERROR);
    $options->maxTries = (int) ($request['tries'] ?? 1);
    $options->backoff = implode(',', (array) ($request['backoff'] ?? 0));
    $reply = ['uuid' => $request['uuid'] ?? null] + $serve($request, $options);
    $exiting = $worker->shouldQuit || ! empty($worker->lostConnection);
    reply($exiting ? $reply + ['exiting' => true] : $reply);
}
$worker->stop(0, $options);
$app->make(Contracts\Console\Kernel::class)->terminate(new \Symfony\Component\Console\Input\ArgvInput, 0);

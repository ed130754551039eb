<?php

// Boots a Laravel app and describes its Eloquent models as one line of JSON on descriptor 3, else on stdout.
// It calls only those methods of a model that look like relations, and runs no query.

namespace Claimtag;

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Database\Eloquent\{Collection, Model, Relations, SoftDeletes};
use Illuminate\Support\Str;
use ReflectionClass;
use ReflectionMethod;
use Symfony\Component\Finder\Finder;
use Throwable;

// Classes in the app's own autoloaded folders. Those that extend nothing are not loaded.
function candidates()
{
    $composer = json_decode((string) @file_get_contents(base_path('composer.json')), true);
    $folders = collect($composer['autoload']['psr-4'] ?? [])->flatten()->map(fn ($folder) => base_path($folder));
    $folders = $folders->push(app_path())->map(fn ($folder) => realpath($folder))->filter()->unique();
    foreach ($folders->isEmpty() ? [] : Finder::create()->files()->name('*.php')->in($folders->all()) as $file) {
        if (preg_match('/\bnamespace\s+([\w\\\\]+)\s*;.*?\bclass\s+(\w+)\s+extends\b/s', $file->getContents(), $found)) {
            yield "$found[1]\\$found[2]";
        }
    }
}

function looksLikeRelation(ReflectionMethod $method)
{
    if ($method->isStatic() || $method->getNumberOfRequiredParameters() > 0 || method_exists(Model::class, $method->name)) {
        return false;
    }
    if ($type = $method->getReturnType()) {
        return $type instanceof \ReflectionNamedType && is_a($type->getName(), Relations\Relation::class, true);
    }
    $lines = $method->getEndLine() - $method->getStartLine() + 1;
    $source = implode(array_slice(file($method->getFileName()), $method->getStartLine() - 1, $lines));
    $makers = 'has(One|Many)(Through)?|belongsTo(Many)?|morph(One|Many|To|ToMany|edByMany)|through';

    return preg_match("/return\\s+\\\$this\\s*->\\s*($makers)\\s*\\(/", $source) === 1;
}

// The relation's keys, or the reason why keys alone cannot express it.
function describeRelation(Relations\Relation $relation)
{
    $base = collect(class_parents($relation))->prepend(get_class($relation))
        ->first(fn ($class) => Str::startsWith($class, 'Illuminate\\'));
    $kind = Str::snake(class_basename($base));
    $keys = ['kind' => $kind, 'model' => get_class($relation->getRelated())];
    $query = $relation->getQuery()->getQuery();
    $isPivoted = $kind === 'belongs_to_many';
    if (! $isPivoted && ! preg_match('/^((has|morph)_(one|many)|(belongs|morph)_to)$/', $kind)) {
        return "it is a $kind relation";
    }
    if ($query->wheres || $query->orders || $query->limit || $query->groups || $query->columns
        || count($query->joins ?? []) > (int) $isPivoted || $relation->getQuery()->removedScopes()) {
        return 'it adds conditions, an order, a limit or a choice of columns to its query';
    }
    switch ($kind) {
        case 'morph_to':
            return ['kind' => $kind, 'type_column' => $relation->getMorphType(), 'id_column' => $relation->getForeignKeyName()];
        case 'belongs_to':
            return $keys + ['foreign_key' => $relation->getForeignKeyName(), 'owner_key' => $relation->getOwnerKeyName()];
        case 'belongs_to_many':
            $pivot = $relation->getPivotClass();

            return $keys + ($pivot === Relations\Pivot::class ? [] : ['pivot_model' => $pivot]) + [
                'pivot_table' => $relation->getTable(),
                'foreign_key' => $relation->getForeignPivotKeyName(),
                'related_key' => $relation->getRelatedPivotKeyName(),
                'local_key' => $relation->getParentKeyName(),
                'owner_key' => $relation->getRelatedKeyName(),
                'pivot_columns' => array_values($relation->getPivotColumns()),
            ];
        case 'has_one':
        case 'has_many':
            return $keys + ['foreign_key' => $relation->getForeignKeyName(), 'local_key' => $relation->getLocalKeyName()];
        default:
            return $keys + [
                'type_column' => $relation->getMorphType(),
                'id_column' => $relation->getForeignKeyName(),
                'local_key' => $relation->getLocalKeyName(),
            ];
    }
}

function describeModel(Model $model)
{
    $relations = $unsupported = [];
    foreach ((new ReflectionClass($model))->getMethods(ReflectionMethod::IS_PUBLIC) as $method) {
        try {
            // Without the constraint on the parent's key, what is left in the query is the app's own.
            $relation = looksLikeRelation($method) ? Relations\Relation::noConstraints(fn () => $method->invoke($model)) : null;
            $found = $relation instanceof Relations\Relation ? describeRelation($relation) : null;
        } catch (Throwable $e) {
            $found = 'calling it on an empty model throws '.get_class($e);
        }
        is_array($found) && $relations[$method->name] = $found;
        is_string($found) && $unsupported[$method->name] = $found;
    }
    $softDeletes = in_array(SoftDeletes::class, class_uses_recursive($model));
    $collection = get_class($model->newCollection());

    return [
        'table' => $model->getTable(),
        'key' => $model->getKeyName(),
        'key_type' => $model->getKeyType() === 'string' ? 'string' : 'int',
        'connection' => $model->getConnectionName() ?? config('database.default'),
        'soft_deletes' => $softDeletes,
        'relations' => $relations,
        'unsupported' => (object) $unsupported,
    ] + ($softDeletes ? ['deleted_at' => $model->getDeletedAtColumn()] : [])
      + ($collection === Collection::class ? [] : ['collection_class' => $collection]);
}

$output = @fopen('php://fd/3', 'w') ?: STDOUT;
$_SERVER['argc'] = count($_SERVER['argv'] = ['artisan']);
try {
    require getcwd().'/vendor/autoload.php';
    $app = require getcwd().'/bootstrap/app.php';
    $app->make(Kernel::class)->bootstrap();
} catch (Throwable $e) {
    fwrite(STDERR, get_class($e).": {$e->getMessage()}\n");
    exit(1);
}

$models = $skipped = $pivots = [];
$morphMap = Relations\Relation::morphMap();
$classes = array_merge(iterator_to_array(candidates(), false), array_values($morphMap));
// The list grows as relations lead to the models of packages.
while ($class = array_shift($classes)) {
    try {
        if (isset($models[$class]) || ! is_subclass_of($class, Model::class) || (new ReflectionClass($class))->isAbstract()) {
            continue;
        }
        $models[$class] = describeModel(new $class);
    } catch (Throwable $e) {
        $skipped[$class] = $e->getMessage();
        continue;
    }
    foreach ($models[$class]['relations'] as $relation) {
        array_push($classes, ...array_filter([$relation['model'] ?? null, $relation['pivot_model'] ?? null]));
        if (isset($relation['pivot_model']) && ! (new $relation['pivot_model'])->getIncrementing()) {
            $key = [$relation['foreign_key'], $relation['related_key']];
            $pivots[$relation['pivot_model']] ??= ['table' => $relation['pivot_table'], 'key' => $key, 'key_type' => 'pivot'];
        }
    }
}
ksort($models);
foreach ($models as $class => $model) {
    $models[$class] = array_replace($model, $pivots[$class] ?? [], ['relations' => (object) $model['relations']]);
}
$document = ['models' => (object) $models, 'morph_map' => (object) $morphMap, 'skipped' => (object) $skipped];
fwrite($output, ($output === STDOUT ? "\n" : '').json_encode($document, JSON_INVALID_UTF8_SUBSTITUTE)."\n");

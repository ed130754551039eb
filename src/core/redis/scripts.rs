//! Every script that runs on the server. Each starts with `lua/common.lua`, which names the keys.

use redis::Script;
use std::sync::LazyLock;

pub struct Lua {
    pub source: &'static str,
    pub hash: LazyLock<String>,
}

macro_rules! scripts {
    ($($(#[$doc:meta])* $name:ident = $($part:expr),+;)+) => {$(
        $(#[$doc])*
        pub static $name: Lua = {
            const SOURCE: &str = concat!(include_str!("lua/common.lua"), $($part),+);
            Lua { source: SOURCE, hash: LazyLock::new(|| Script::new(SOURCE).get_hash().into()) }
        };
    )+};
}

scripts! {
    EXCHANGE = include_str!("lua/pages.lua"), include_str!("lua/exchange.lua");

    STATS = include_str!("lua/stats.lua");

    /// Returns the tickets that are still the worker's.
    RENEW = "
        go_on_when_full()
        local worker, span, kept = take(), take_number(), {}
        local _, record = read_worker(worker)
        if record then write_worker(worker, record) end
        local jobs = call('hgetall', held(worker))
        for i = 1, #jobs, 2 do
          local key = reserved(select(2, read_ticket(jobs[i])))
          if call('zscore', key, jobs[i + 1]) then
            call('zadd', key, now + span, jobs[i + 1])
            kept[#kept + 1] = jobs[i]
          end
        end
        return kept";

    ANNOUNCE = "go_on_when_full() write_worker(take(), take())";

    /// Each with its tickets.
    WORKERS = "
        local found = {}
        for i, worker in ipairs(call('hkeys', workers)) do
          local seen_at, record = read_worker(worker)
          found[i] = { seen_at, record, call('hkeys', held(worker)) }
        end
        return found";

    REAP = "
        local worker, seen_at, count = take(), take(), take_number()
        local jobs = call('hgetall', held(worker))
        if read_worker(worker) ~= seen_at or #jobs ~= 2 * count then return 0 end
        for i = #jobs - 1, 1, -2 do recover(select(2, read_ticket(jobs[i])), jobs[i + 1], 0) end
        call('hdel', workers, worker)
        call('del', held(worker), passed(worker))
        return 1";

    /// Forgets a worker that holds nothing. The last to leave also hands gated jobs back to the lists that artisan
    /// can see, a chunk at a time, and returns whether there may be more.
    RETIRE = include_str!("lua/moves.lua"), "
        local worker = take()
        if call('exists', held(worker)) == 1 then return 0 end
        call('hdel', workers, worker)
        call('del', last_call(worker), passed(worker))
        if call('exists', workers) == 1 then return 0 end
        for queue in remaining() do
          for _, gate in ipairs(call('hkeys', gates(queue))) do
            if hand_back(queue, gate) then return 1 end
          end
        end
        return 0";

    /// Moves a chunk of jobs from the head of a queue to a gate that is open, so that our workers still take them
    /// first. Returns how many, which is none on Redis 6.0, as it lacks `lmove`.
    SET_ASIDE = include_str!("lua/moves.lua"), "
        go_on_when_full()
        local queue, most = take(), take_number()
        local count = move_chunk(most, redis.pcall, 'lmove', ready(queue), gated(queue, ASIDE), 'left', 'right')
        call('ltrim', notify(queue), count, -1)
        if count > 0 then call('hset', gates(queue), ASIDE, 0) end
        return count";

    HAND_BACK = include_str!("lua/moves.lua"), "return hand_back(take(), ASIDE)";

    MOVES = include_str!("lua/moves.lua"), "return call('get', moves)";

    SEIZE = include_str!("lua/seize.lua");

    /// Adds to a list that no worker reads, and that goes by itself if its dispatcher dies.
    STAGE = "
        local list = staged(take())
        for entry in remaining() do call('rpush', list, entry) end
        call('expire', list, DAY)";

    /// Renews the locks in a staged list.
    RENEW_STAGED = include_str!("lua/pages.lua"), "
        local list, lease = staged(take()), take()
        in_pages(3, math.huge, math.huge, function(first, size)
          local entries = call('lrange', list, 3 * first, 3 * (first + size) - 1)
          for i = 1, #entries, 3 do
            if tonumber(entries[i + 1]) < 0 then keep_lock(entries[i], entries[i + 2], lease) end
          end
          return entries
        end)";

    /// Pushes the staged jobs and then those given, each as a queue, a time and a payload. Repeating it does nothing.
    /// A negative time marks a lock: its key, its lifetime and its owner. Returns 0 if another sender has used its key.
    PUBLISH = include_str!("lua/pages.lua"), "
        local list, receipt, sender, memory, length = staged(take()), staged(take()) .. ':published', take(), take(), take_number()
        local first = call('get', receipt)
        if first then return first == sender and 1 or 0 end
        if call('llen', list) ~= length then
          return redis.error_reply('ERR jobs were evicted while being dispatched: set maxmemory-policy to noeviction')
        end
        -- A dispatch ends in a job, and a worker's turn in a lock.
        if #ARGV > cursor and tonumber(ARGV[#ARGV - 1]) < 0 then go_on_when_full() end
        call('set', receipt, sender, 'ex', memory)
        local function push_all(entries, first)
          local lists = {}
          for i = first, #entries, 3 do
            local queue, at = entries[i], tonumber(entries[i + 1])
            if at < 0 then
              keep_lock(queue, entries[i + 2], -at)
            elseif at > now then
              push(queue, at, entries[i + 2])
            else
              lists[queue] = lists[queue] or {}
              table.insert(lists[queue], entries[i + 2])
            end
          end
          for queue, payloads in pairs(lists) do
            call('rpush', ready(queue), unpack(payloads))
            announce(queue, #payloads)
          end
        end
        in_pages(3, length / 3, math.huge, function(_, size)
          local entries = call('lrange', list, 0, 3 * size - 1)
          push_all(entries, 1)
          call('ltrim', list, 3 * size, -1)
          return entries
        end)
        push_all(ARGV, cursor + 1)
        return 1";

    LISTS = "return lists_of(take())";

    /// Those of these queues that hold a job.
    OCCUPIED = "
        local found = {}
        for queue in remaining() do
          local count = call('exists', delayed(queue), reserved(queue))
          for _, list in ipairs(lists_of(queue)) do count = count + call('exists', list) end
          if count > 0 then found[#found + 1] = queue end
        end
        return found";

    THROTTLE = "
        go_on_when_full()
        local key, starts, memory = prefix .. 'claimtag:starts:' .. take(), take_number(), take_number()
        local oldest = call('lindex', key, starts - 1)
        if oldest and oldest - 1000 > now_ms then
          -- The clock has been set back. Those starts were at the latest now.
          for i = 0, call('llen', key) - 1 do call('lset', key, i, now_ms) end
          oldest = now_ms
        end
        if oldest and oldest + memory > now_ms then return oldest + memory end
        if take() == '1' then
          call('lpush', key, now_ms)
          call('ltrim', key, 0, starts - 1)
          call('pexpire', key, memory)
        end";

    LOCK = "
        go_on_when_full()
        local key, owner = take(), take()
        return keep_lock(key, owner, take())";

    EXTEND = "
        local key, owner, lifetime = take(), take(), take_number()
        local left = call('pttl', key)
        if left >= 0 and left < lifetime * 1000 and (owner == '' or call('get', key) == owner) then
          call('expire', key, lifetime)
        end";

    UNLOCK = "
        local key, owner = take(), take()
        if owner == '' or call('get', key) == owner then call('del', key) end";
}

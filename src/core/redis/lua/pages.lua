-- Calls `read` with how many jobs it has read and how many to read next, in pages that grow while their jobs are
-- small. It returns a page with `width` entries to a job, or nothing to stop. So does reaching either limit.
local function in_pages(width, most_jobs, most_bytes, read)
  local count, size, total = 0, 4, 0
  while count < most_jobs and total < most_bytes do
    local page, bytes = read(count, size), 1
    if not page or #page < width * size then return end
    for i = 1, #page do bytes = bytes + #page[i] end
    count, total = count + size, total + bytes
    size = math.min(8 * size, CHUNK, most_jobs - count, math.ceil(CHUNK_BYTES * size / bytes))
  end
end

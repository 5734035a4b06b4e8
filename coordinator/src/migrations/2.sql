-- A single task's large config or result, in order of rowid. Its JSON in bodies or outcomes then lacks that value.
CREATE TABLE pieces (
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    name TEXT NOT NULL CHECK (name IN ('config', 'result')),
    piece BLOB NOT NULL
) STRICT;
CREATE INDEX pieces_by_value ON pieces (job_id, name);

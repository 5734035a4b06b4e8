-- One row.
CREATE TABLE ledger (
    -- Every commit raises it.
    sequence INTEGER NOT NULL,
    -- Random, and new after a restore.
    epoch TEXT NOT NULL,
    -- Where the table files are; empty for the home's own folder.
    store TEXT NOT NULL
) STRICT;
INSERT INTO ledger VALUES (0, lower(hex(randomblob(16))), '');

CREATE TABLE counters (
    name TEXT NOT NULL,
    first TEXT NOT NULL,
    second TEXT NOT NULL,
    value INTEGER NOT NULL,
    PRIMARY KEY (name, first, second)
) STRICT, WITHOUT ROWID;

CREATE TABLE tables (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    uid TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    definition TEXT NOT NULL,
    -- How many of the columns it was created with.
    declared_columns INTEGER NOT NULL,
    version INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE writers (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    name TEXT NOT NULL,
    requested_lo INTEGER NOT NULL,
    requested_hi INTEGER NOT NULL,
    -- The union of the writer's spans, so that no read has to add them up.
    covered TEXT NOT NULL,
    chain TEXT,
    is_live INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (table_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE spans (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    lo INTEGER NOT NULL,
    writer TEXT NOT NULL,
    hi INTEGER NOT NULL,
    files TEXT NOT NULL,
    condition TEXT NOT NULL,
    recipe TEXT NOT NULL,
    provenance TEXT NOT NULL,
    read_sequence INTEGER NOT NULL,
    PRIMARY KEY (table_id, lo, writer)
) STRICT, WITHOUT ROWID;

-- The heights at which each commit changed rows.
CREATE TABLE changes (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    sequence INTEGER NOT NULL,
    heights TEXT NOT NULL,
    lo INTEGER NOT NULL,
    PRIMARY KEY (table_id, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX changes_by_height ON changes (table_id, lo);

CREATE TABLE chains (name TEXT PRIMARY KEY, chain_id INTEGER NOT NULL, genesis TEXT) STRICT, WITHOUT ROWID;

-- The hashes of blocks that are not final, and of the ends of ingested spans.
CREATE TABLE block_hashes (
    chain TEXT NOT NULL,
    height INTEGER NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (chain, height)
) STRICT, WITHOUT ROWID;

-- Pipelines that run each block as their inputs get it.
CREATE TABLE follows (
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    writer TEXT NOT NULL,
    recipe TEXT NOT NULL,
    -- It ends at this time unless its driver asks after it. Null where it lasts as long as its owner.
    until_ms INTEGER,
    is_deployed INTEGER NOT NULL,
    -- The ledger sequence and function registry up to which its old spans are known to be fresh.
    checked_sequence INTEGER,
    checked_pin INTEGER,
    job_id TEXT,
    printed INTEGER NOT NULL DEFAULT 0,
    malformed_logs INTEGER NOT NULL DEFAULT 0,
    bad_rows INTEGER NOT NULL DEFAULT 0,
    output TEXT NOT NULL DEFAULT '',
    UNIQUE (table_id, writer)
) STRICT;

CREATE TABLE follow_bodies (id TEXT PRIMARY KEY REFERENCES follows (id) ON DELETE CASCADE, body TEXT NOT NULL) STRICT;

-- When each file last lost a reference.
CREATE TABLE retired_files (
    key TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    at_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Which tables each writer reads, as of its latest code.
CREATE TABLE feeds (
    source_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    target_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    writer TEXT NOT NULL,
    recipe TEXT NOT NULL,
    pin INTEGER NOT NULL,
    PRIMARY KEY (source_id, target_id, writer)
) STRICT, WITHOUT ROWID;

CREATE TABLE functions (
    pin INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    version INTEGER NOT NULL,
    digest TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    code TEXT NOT NULL
) STRICT;
CREATE INDEX functions_by_id ON functions (id, pin);

CREATE TABLE jobs (
    id TEXT NOT NULL UNIQUE,
    -- The embedded process that the job belongs to; empty for a scheduler's jobs.
    owner TEXT NOT NULL,
    title TEXT NOT NULL,
    lane TEXT NOT NULL,
    lo INTEGER,
    hi INTEGER,
    table_id INTEGER,
    writer TEXT NOT NULL,
    recipe TEXT NOT NULL,
    pin INTEGER NOT NULL,
    created_ms INTEGER NOT NULL,
    tasks INTEGER NOT NULL,
    skipped INTEGER NOT NULL,
    succeeded INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    -- The heights that its writer had been asked for before it.
    requested_before TEXT,
    -- One of the many small jobs that following a chain makes. Only the latest few are kept.
    is_live INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    input_rows INTEGER NOT NULL DEFAULT 0,
    written_rows INTEGER NOT NULL DEFAULT 0,
    bad_rows INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX jobs_by_table ON jobs (table_id) WHERE table_id IS NOT NULL;
CREATE INDEX failed_jobs ON jobs (table_id) WHERE failed > 0;
CREATE INDEX live_jobs ON jobs (title) WHERE is_live;
CREATE INDEX open_jobs ON jobs (owner) WHERE succeeded + failed < tasks;

-- The tables that an unfinished job writes beside its own.
CREATE TABLE other_targets (
    table_id INTEGER NOT NULL,
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    PRIMARY KEY (job_id, table_id)
) STRICT, WITHOUT ROWID;

-- Apart from jobs, because SQLite rewrites a whole row to change any of it.
CREATE TABLE bodies (
    job_id TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    body TEXT NOT NULL
) STRICT;

-- Unfinished tasks only. A task that finishes moves to outcomes.
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    job_id TEXT NOT NULL REFERENCES jobs (id),
    owner TEXT NOT NULL,
    lane TEXT NOT NULL,
    table_id INTEGER,
    lo INTEGER,
    hi INTEGER,
    state TEXT NOT NULL CHECK (state IN ('held', 'waiting', 'pending', 'queued', 'running')),
    -- The task that a held or waiting one is behind.
    behind TEXT,
    -- Pending tasks are released in this order, which interleaves jobs.
    turn INTEGER NOT NULL,
    -- Pending: not released before this. Queued: possibly lost after this.
    due_ms INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    faults INTEGER NOT NULL DEFAULT 0,
    outages INTEGER NOT NULL DEFAULT 0,
    lost_leases INTEGER NOT NULL DEFAULT 0,
    delay TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX tasks_by_turn ON tasks (owner, lane, state, turn);
CREATE INDEX tasks_by_job ON tasks (job_id, delay);
CREATE INDEX tasks_by_height ON tasks (table_id, lo) WHERE table_id IS NOT NULL;
CREATE INDEX tasks_by_blocker ON tasks (behind) WHERE behind IS NOT NULL;

CREATE TABLE outcomes (
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    -- Counts from 1, in the order in which the job's tasks finished.
    position INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    lo INTEGER,
    hi INTEGER,
    failure_code TEXT,
    -- The ledger sequence when it finished.
    sequence INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    UNIQUE (job_id, position)
) STRICT;
CREATE INDEX failed_outcomes ON outcomes (job_id, lo) WHERE failure_code IS NOT NULL;

CREATE TABLE attempts (
    id TEXT NOT NULL UNIQUE,
    job_id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    task_id TEXT NOT NULL,
    worker TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    started_ms INTEGER NOT NULL,
    -- Null where the attempt lasts as long as its job's owner.
    lease_until_ms INTEGER,
    ended_ms INTEGER,
    -- Null while it runs.
    ending TEXT,
    commit_sequence INTEGER
) STRICT;
CREATE INDEX attempts_by_job ON attempts (job_id);
CREATE UNIQUE INDEX running_attempts ON attempts (task_id) WHERE ending IS NULL;

CREATE TABLE write_jobs (
    id TEXT NOT NULL UNIQUE,
    attempt_id TEXT NOT NULL REFERENCES attempts (id) ON DELETE CASCADE,
    table_id INTEGER NOT NULL,
    writer TEXT NOT NULL
) STRICT;
CREATE INDEX write_jobs_by_attempt ON write_jobs (attempt_id);

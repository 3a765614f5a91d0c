-- Format 1. The word "schema" in braces stands for the quoted name of the schema.
-- Keep it out of comments, where a name with a newline would become code.

CREATE TABLE {schema}.ledger_format (version integer NOT NULL);
INSERT INTO {schema}.ledger_format VALUES (0);

-- Queue entries come and go at the rate of calls, and a scan walks their dead
-- index entries until a vacuum removes them: so vacuum early, indexes included.
-- Truncation would lock the table. Rows that fit a page are not compressed.
CREATE TABLE {schema}.ledger_entries (
    version bigint NOT NULL,
    key     bytea PRIMARY KEY,
    value   bytea NOT NULL,
    summary bytea -- of a record, for the view; NULL for other entries
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 2000,
    vacuum_index_cleanup = on,
    vacuum_truncate = false,
    toast_tuple_target = 8160
);

CREATE VIEW {schema}.intents AS
SELECT f[1] AS id, f[2] AS tenant, f[3] AS tool, f[4] AS state, f[5] AS flag, f[6] AS actor,
    f[7] AS request_id, f[8] AS conversation, f[9]::bigint AS round, f[10] AS remote_id,
    f[11]::timestamptz AS created, f[12]::timestamptz AS updated, f[13]::json AS args, f[14]::json AS output
FROM {schema}.ledger_entries e, string_to_array(convert_from(e.summary, 'UTF8'), chr(31), '') f
WHERE e.summary IS NOT NULL;

-- The versions of writes whose sender lost sight of them. None may apply later.
CREATE TABLE {schema}.ledger_fences (version bigint PRIMARY KEY);

-- The idempotency keys of effects made through InTx.
CREATE TABLE {schema}.ledger_effects (
    key     bytea PRIMARY KEY,
    output  bytea,
    created timestamptz NOT NULL DEFAULT now()
);

-- The functions below keep their plans for the life of a session. A plan made
-- while the table was small must still use the index when it is large, and only
-- plain index scans mark dead entries for the next scan to skip.

-- Answers lookups, numbered from -1 down, and scans, numbered from 1 up, from one
-- snapshot. A scan stops after the row that takes it past max_bytes.
CREATE FUNCTION {schema}.ledger_read(keys bytea[], lows bytea[], highs bytea[], limits integer[], max_bytes integer)
RETURNS TABLE (n integer, key bytea, value bytea, version bigint)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
DECLARE
    bytes bigint;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby, which may lag: connect to the primary';
    END IF;
    IF cardinality(keys) > 0 THEN
        RETURN QUERY
        SELECT -k.n, NULL::bytea, e.value, e.version
        FROM (SELECT unnest(keys) AS key, generate_series(1, cardinality(keys)) AS n) k,
        LATERAL (SELECT e.value, e.version FROM {schema}.ledger_entries e WHERE e.key = k.key LIMIT 1) e;
    END IF;
    IF cardinality(limits) = 0 THEN
        RETURN;
    END IF;

    -- Most ranges are empty, and one query rules them all out.
    FOR n IN
        SELECT r.n
        FROM (SELECT unnest(lows) AS low, unnest(highs) AS high, generate_series(1, cardinality(limits)) AS n) r,
        LATERAL (SELECT FROM {schema}.ledger_entries e WHERE e.key >= r.low AND e.key < r.high LIMIT 1) e
    LOOP
        bytes := 0;
        IF limits[n] > 0 THEN
            FOR key, value, version IN
                SELECT e.key, e.value, e.version FROM {schema}.ledger_entries e
                WHERE e.key >= lows[n] AND e.key < highs[n] ORDER BY e.key LIMIT limits[n]
            LOOP
                RETURN NEXT;
                bytes := bytes + length(value);
                EXIT WHEN bytes >= max_bytes;
            END LOOP;
        ELSE -- a negative limit scans in reverse
            FOR key, value, version IN
                SELECT e.key, e.value, e.version FROM {schema}.ledger_entries e
                WHERE e.key >= lows[n] AND e.key < highs[n] ORDER BY e.key DESC LIMIT -limits[n]
            LOOP
                RETURN NEXT;
                bytes := bytes + length(value);
                EXIT WHEN bytes >= max_bytes;
            END LOOP;
        END IF;
    END LOOP;
END $$;

-- Applies each swap whose expectations all hold. The arrays have an element for
-- each change, and no key twice. Returns a pair (position of the change, version
-- found) for each expectation that does not hold. The caller has locked the keys.
CREATE FUNCTION {schema}.ledger_apply(new_version bigint, swaps integer[], keys bytea[], expects bigint[], vals bytea[], summaries bytea[])
RETURNS bigint[]
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    lost integer[];
    mismatches bigint[];
BEGIN
    IF EXISTS (SELECT FROM {schema}.ledger_fences f WHERE f.version = new_version) THEN
        RAISE 'this write was given up by its sender';
    END IF;

    SELECT coalesce(array_agg(c.swap), '{}'), array_agg(ARRAY[c.n, coalesce(e.version, 0)]) INTO lost, mismatches
    FROM (SELECT unnest(swaps) AS swap, unnest(keys) AS key, unnest(expects) AS expect, generate_series(1, cardinality(keys)) AS n) c
    LEFT JOIN {schema}.ledger_entries e ON e.key = c.key
    WHERE c.expect <> -1 AND c.expect <> coalesce(e.version, 0);

    MERGE INTO {schema}.ledger_entries e
    USING (
        SELECT * FROM (SELECT unnest(swaps) AS swap, unnest(keys) AS key, unnest(vals) AS value, unnest(summaries) AS summary) c
        WHERE c.swap <> ALL (lost)
    ) c ON e.key = c.key
    WHEN MATCHED AND c.value IS NULL THEN DELETE
    WHEN MATCHED THEN UPDATE SET version = new_version, value = c.value, summary = c.summary
    WHEN NOT MATCHED AND c.value IS NOT NULL THEN INSERT VALUES (new_version, c.key, c.value, c.summary);

    RETURN mismatches;
END $$;

-- Locks, applies and commits with no word from the client in between, so that a
-- client that stalls holds no lock. With key_locks, which are sorted, it shares
-- the gate with other writers; with none it has the ledger to itself. With no
-- swaps it fences new_version.
CREATE PROCEDURE {schema}.ledger_write(
    gate bigint, key_locks bigint[], lock_wait_ms integer, new_version bigint,
    swaps integer[], keys bytea[], expects bigint[], vals bytea[], summaries bytea[], OUT mismatches bigint[])
LANGUAGE plpgsql
AS $$
DECLARE
    ignored text; -- an assignment is much cheaper than PERFORM
    key_lock bigint;
BEGIN
    -- Each statement must see all that was committed before the locks were won.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    ignored := set_config('lock_timeout', lock_wait_ms::text, true);

    IF cardinality(key_locks) = 0 THEN
        ignored := pg_advisory_xact_lock(gate);
    ELSE
        ignored := pg_advisory_xact_lock_shared(gate);
        FOREACH key_lock IN ARRAY key_locks LOOP
            ignored := pg_advisory_xact_lock(key_lock);
        END LOOP;
    END IF;

    IF cardinality(swaps) = 0 THEN
        INSERT INTO {schema}.ledger_fences VALUES (new_version) ON CONFLICT DO NOTHING;
    ELSE
        mismatches := {schema}.ledger_apply(new_version, swaps, keys, expects, vals, summaries);
    END IF;
    COMMIT;
END $$;

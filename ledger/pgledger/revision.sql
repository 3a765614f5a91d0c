-- A later view and procedure for format 1. Programs that know only format1.sql
-- work with these, and this one works without them, so the format's number stays.

-- An older program's rows end at the output, and show their one remote id.
CREATE OR REPLACE VIEW {schema}.intents AS
SELECT f[1] AS id, f[2] AS tenant, f[3] AS tool, f[4] AS state, f[5] AS flag, f[6] AS actor,
    f[7] AS request_id, f[8] AS conversation, f[9]::bigint AS round, f[10] AS remote_id,
    f[11]::timestamptz AS created, f[12]::timestamptz AS updated, f[13]::json AS args, f[14]::json AS output,
    string_to_array(coalesce(f[15], f[10], ''), chr(30)) AS remote_ids
FROM {schema}.ledger_entries e, string_to_array(convert_from(e.summary, 'UTF8'), chr(31), '') f
WHERE e.summary IS NOT NULL;

-- As in format1.sql, but for client_min_messages, by which Open knows this revision.
CREATE OR REPLACE PROCEDURE {schema}.ledger_write(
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
    -- A wait for the standby that is cut short is only a warning, which the client must hear.
    ignored := set_config('client_min_messages', 'warning', true);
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

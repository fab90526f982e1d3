-- Each line is a transaction. The first ones send the copied values through the log.
WITH old AS (DELETE FROM numbers RETURNING *) INSERT INTO numbers SELECT * FROM old
WITH old AS (DELETE FROM times RETURNING *) INSERT INTO times SELECT * FROM old
WITH old AS (DELETE FROM others RETURNING *) INSERT INTO others SELECT * FROM old
WITH old AS (DELETE FROM arrays RETURNING *) INSERT INTO arrays SELECT * FROM old
UPDATE numbers SET whole = 8 WHERE id = 1
INSERT INTO whole VALUES (1, 1, 'a'); INSERT INTO paired VALUES ('b', 1, '2024-01-01', 'x', 1, 'y'); UPDATE whole SET n = 2
UPDATE whole SET words = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g)
UPDATE whole SET id = 2; UPDATE whole SET n = 3; DELETE FROM whole
UPDATE paired SET n = 2; UPDATE paired SET a = 2; DELETE FROM paired
INSERT INTO required VALUES (1, 1, 1, 1, 1, 1, 1, true, 'a', '2024-01-01', '01:00', '2024-01-01', md5('')::uuid, '1', '1 day', '{1}', 1, '01:00+00', '1000000001', 'a=>b', '(1,2)')
DELETE FROM required
INSERT INTO toasted SELECT 1, 1, string_agg(h, ''), string_agg(h, '')::bytea, jsonb_agg(h), array_agg(hashtext(h)), array_agg(hashtextextended(h, 0)), array_agg(h), hstore(array_agg(h)), array_agg(h::uuid) FROM (SELECT md5(g::text) FROM generate_series(1, 1000) g) hashes(h)
UPDATE toasted SET n = 2
INSERT INTO keyless VALUES (1, 'a'); UPDATE keyless SET n = 2; DELETE FROM keyless
INSERT INTO defaulted DEFAULT VALUES; INSERT INTO defaulted (n) VALUES (NULL); DELETE FROM defaulted WHERE id = 1
ALTER TABLE whole ADD later date
INSERT INTO whole VALUES (3, 3, NULL, '2024-01-01')
TRUNCATE whole

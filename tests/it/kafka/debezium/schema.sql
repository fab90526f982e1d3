CREATE EXTENSION hstore;
CREATE EXTENSION citext;
CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN score AS integer;

CREATE TABLE numbers (
  id int PRIMARY KEY, small smallint, whole integer NOT NULL, big bigint, fixed numeric(9,2), rounded numeric(5), free numeric,
  single real, double double precision, cash money, object oid, truth boolean, points score);
INSERT INTO numbers VALUES
  (1, -32768, 7, 9007199254740993, -1.28, 300, 1.50, 0.1, 1e100, -1234.56, 4294967295, true, 3),
  (2, 0, 0, 0, 0, 0, 100, -0.0, 0, 0, 0, false, 0),
  (3, 1, 1, 1, 'NaN', 'NaN', 'NaN', 'NaN', 'NaN', 92233720368547758.07, 1, NULL, NULL),
  (4, 1, 1, 1, 1, 1, 'Infinity', 'Infinity', '-Infinity', 1, 1, NULL, NULL);
INSERT INTO numbers (id, whole) VALUES (5, 5);

CREATE TABLE times (
  id int PRIMARY KEY, day date, clock time, clock0 time(0), clock3 time(3), zoned_clock timetz, moment timestamp,
  moment0 timestamp(0), moment3 timestamp(3), zoned timestamptz, zoned0 timestamptz(0), zoned3 timestamptz(3), span interval,
  days interval day to second(3));
INSERT INTO times VALUES
  (1, '2024-02-29', '01:02:03.456789', '01:02:03', '00:00:01.5', '01:02:03.5+05:30', '2024-06-01 12:00:00.000002',
   '2024-06-01 12:00:01', '2024-06-01 12:00:01.5', '2024-06-01 12:00:00.25+02', '2024-06-01 12:00+02',
   '2024-06-01 12:00:00.25+02', '1 year 2 months 3 days 04:05:06.789', '3 days 00:00:01.5'),
  (2, '1969-12-31', '24:00', '24:00', '24:00', '23:00-08', '1969-12-31 23:59:59.999999', '0001-01-01', '9999-12-31 23:59:59.999',
   '1900-01-01 00:00+00', '1970-01-01 00:00+00', '9999-12-31 00:00+00', '-1 month -00:00:00.000001', '0'),
  (3, 'infinity', '00:00', '00:00', '00:00', '00:00+00', 'infinity', 'infinity', 'infinity', 'infinity', 'infinity', 'infinity',
   '1 year -3 days', '-1 day'),
  (4, '-infinity', NULL, NULL, NULL, '24:00+00', '-infinity', '-infinity', '-infinity', '-infinity', '-infinity', '-infinity',
   '1000 hours', NULL),
  (5, '0044-03-15 BC', NULL, NULL, NULL, NULL, '0044-03-15 12:00 BC', '12345-01-01', '1500-03-01', '0044-03-15 12:00+00 BC',
   '12345-01-01 00:00+00', '1500-03-01 00:00+00', NULL, NULL);
INSERT INTO times (id) VALUES (6);

CREATE TABLE others (
  id uuid PRIMARY KEY, words text, short varchar(10), padded char(5), bytes bytea, doc json, docb jsonb, markup xml, flag bit,
  bits bit(10), some_bits varbit(20), any_bits varbit, pairs hstore, place point, host inet, net cidr, mac macaddr,
  mac8 macaddr8, blind citext, path ltree, feeling mood, ints int4range, bigs int8range, nums numrange, dates daterange,
  moments tsrange, zoneds tstzrange, lexemes tsvector);
INSERT INTO others VALUES
  ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', E'é"\\\n😀', 'ab', 'ab', '\x00ff', '{"a":  1}', '{"b":[1,null]}', '<a>b</a>', '1',
   '1000000011', '101', '100000000', E'a=>1, "b \\" c"=>NULL, é=>""', '(1.5,-2)', '10.0.0.1', '10.0.0.0/8', '08:00:2b:01:02:03',
   '08:00:2b:01:02:03:04:05', 'Ab', 'a.b', 'glad', '[1,5)', '[1,)', '(1.5,2]', '[2024-01-01,2024-02-01)',
   '[2024-01-01 10:00,2024-02-01)', '[2024-01-01 10:00+02,)', 'a fat cat');
INSERT INTO others (id, words, bytes, flag, bits, some_bits, any_bits, pairs, ints) VALUES
  ('00000000-0000-0000-0000-000000000001', '', '', '0', '0000000000', '', '0000000001', '', 'empty');
INSERT INTO others (id) VALUES ('00000000-0000-0000-0000-000000000002');

CREATE TABLE arrays (
  id int PRIMARY KEY, smalls smallint[], wholes int[], bigs bigint[], fixeds numeric(9,2)[], frees numeric[], singles real[],
  doubles float8[], truths boolean[], words text[], shorts varchar(10)[], paddeds char(3)[], days date[], clocks time[],
  clocks3 time(3)[], zoned_clocks timetz[], moments timestamp[], moments3 timestamp(3)[], zoneds timestamptz[], uuids uuid[],
  docs json[], docbs jsonb[], hosts inet[], objects oid[], ranges int4range[], feelings mood[], bytes bytea[]);
INSERT INTO arrays VALUES
  (1, '{1,-2}', '{1,NULL,3}', '{9007199254740993}', '{1.5,NULL}', '{1.50}', '{0.1}', '{0.1,1e100}', '{t,f}',
   ARRAY['a b', 'NULL', NULL, '', E'"\\{,}', 'é'], '{a}', '{a}', '{2024-02-29}', '{01:02:03.5}', '{01:02:03.5}', '{01:02:03+02}',
   '{2024-06-01 12:00:00.5}', '{2024-06-01 12:00:00.5}', '{2024-06-01 12:00:00.5+02}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}',
   ARRAY['{"a": 1}'::json], ARRAY['[1]'::jsonb], '{10.0.0.1}', '{7}', ARRAY['[1,5)'::int4range], '{sad,glad}',
   ARRAY['\x00ff'::bytea]);
INSERT INTO arrays (id, wholes, words, smalls) VALUES (2, '{}', '{}', '[0:1]={5,6}');

CREATE TABLE toasted (
  id int PRIMARY KEY, n int, words text, bytes bytea, doc jsonb, wholes int[], bigs bigint[], texts text[], pairs hstore, uuids uuid[]);
CREATE TABLE whole (id int PRIMARY KEY, n int NOT NULL, words text);
ALTER TABLE whole REPLICA IDENTITY FULL;
CREATE TABLE paired (b text, a int, at timestamp NOT NULL, name text NOT NULL, n int NOT NULL, note text, PRIMARY KEY (a, b));
CREATE TABLE required (
  id int PRIMARY KEY, a smallint NOT NULL, b bigint NOT NULL, c numeric(9,2) NOT NULL, d numeric NOT NULL, e real NOT NULL,
  f float8 NOT NULL, g boolean NOT NULL, h bytea NOT NULL, i date NOT NULL, j time NOT NULL, k timestamptz NOT NULL,
  l uuid NOT NULL, m jsonb NOT NULL, n interval NOT NULL, o int[] NOT NULL, p money NOT NULL, q timetz NOT NULL,
  r bit(10) NOT NULL, s hstore NOT NULL, t point NOT NULL);
CREATE TABLE keyless (n int, words text);
ALTER TABLE keyless REPLICA IDENTITY FULL;
CREATE TABLE defaulted (id serial PRIMARY KEY, state text NOT NULL DEFAULT 'new', n int DEFAULT 5);
CREATE PUBLICATION peer FOR TABLE numbers, times, others, arrays, toasted, whole, paired, required, keyless, defaulted;

-- Runs once, in the database `shop`, when PostgreSQL's volume is new.
\set source_password `cat /run/secrets/source-password`
\set replica_password `cat /run/secrets/replica-password`

CREATE ROLE tailrace LOGIN PASSWORD :'source_password' IN ROLE pg_read_all_data;
\i /run/secrets/tailrace-setup.sql

CREATE ROLE replicator LOGIN PASSWORD :'replica_password';
GRANT SET ON PARAMETER session_replication_role TO replicator;
CREATE DATABASE replica OWNER replicator;

CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    item text NOT NULL,
    placed timestamptz NOT NULL DEFAULT now()
);
INSERT INTO orders (item) VALUES ('water wheel'), ('sluice gate');

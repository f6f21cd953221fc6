CREATE TABLE namespaces AS
SELECT id, 'group-' || id AS path, id % 2 = 0 AS abandoned FROM generate_series(1::bigint, 1000) id;

CREATE TABLE projects AS
SELECT id, id % 1000 + 1 AS namespace_id, 'project-' || id AS path FROM generate_series(1::bigint, 10000) id;

CREATE TABLE merge_requests AS
SELECT id, id * 7 % 100000 + 1 AS head_pipeline_id, 'Change ' || id AS title FROM generate_series(1::bigint, 20000) id;

-- 50 days of logs, none within hours of the purge's cutoff.
CREATE TABLE web_hook_logs AS
SELECT id, now() - (id % 50 + 0.5) * interval '1 day' AS created_at FROM generate_series(1::bigint, 500000) id;

ALTER TABLE namespaces ADD PRIMARY KEY (id);
ALTER TABLE projects ADD PRIMARY KEY (id);
ALTER TABLE merge_requests ADD PRIMARY KEY (id);
CREATE INDEX ON projects (namespace_id);
CREATE INDEX ON merge_requests (head_pipeline_id);
ANALYZE namespaces, projects, merge_requests, web_hook_logs;

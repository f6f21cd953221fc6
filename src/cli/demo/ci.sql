CREATE TABLE ci_namespace_mirrors AS
SELECT id, id AS namespace_id FROM generate_series(1::bigint, 1000) id;

CREATE TABLE ci_project_mirrors AS
SELECT id, id AS project_id FROM generate_series(1::bigint, 10000) id;

CREATE TABLE ci_pipelines AS
SELECT id, id % 10000 + 1 AS project_id, 'main' AS ref FROM generate_series(1::bigint, 100000) id;

-- A pipeline's builds are spread over the whole table.
CREATE TABLE ci_builds AS
SELECT id, id * 7919 % 100000 + 1 AS pipeline_id, 'test ' || id % 20 AS name FROM generate_series(1::bigint, 2000000) id;

ALTER TABLE ci_namespace_mirrors ADD PRIMARY KEY (id);
ALTER TABLE ci_project_mirrors ADD PRIMARY KEY (id);
ALTER TABLE ci_pipelines ADD PRIMARY KEY (id);
ALTER TABLE ci_builds ADD PRIMARY KEY (id);
CREATE INDEX ON ci_namespace_mirrors (namespace_id);
CREATE INDEX ON ci_project_mirrors (project_id);
CREATE INDEX ON ci_pipelines (project_id);
CREATE INDEX ON ci_builds (pipeline_id);
ANALYZE ci_namespace_mirrors, ci_project_mirrors, ci_pipelines, ci_builds;

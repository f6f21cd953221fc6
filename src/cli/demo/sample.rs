//! The sample application: two databases, and the links between their tables.

use std::time::Duration;

use crate::cli::throwaway::Server;
use crate::error::{Error, Result};
use crate::pg::{Bounds, ConnInfo, Database, Sql, Tx, sql};

/// What the application runs. It returns the deleted keys.
pub const DELETE: &str = "DELETE FROM namespaces WHERE abandoned RETURNING id";

/// Parents come before their children.
pub const LINKS: [Link; 6] = [
    Link { child: "projects", column: "namespace_id", parent: "namespaces", nullifies: false },
    Link { child: "ci_namespace_mirrors", column: "namespace_id", parent: "namespaces", nullifies: false },
    Link { child: "ci_project_mirrors", column: "project_id", parent: "projects", nullifies: false },
    Link { child: "ci_pipelines", column: "project_id", parent: "projects", nullifies: false },
    Link { child: "ci_builds", column: "pipeline_id", parent: "ci_pipelines", nullifies: false },
    Link { child: "merge_requests", column: "head_pipeline_id", parent: "ci_pipelines", nullifies: true },
];

const PURGES_YAML: &str = "purges:
  old_logs:
    table: web_hook_logs
    older_than: {column: created_at, age: 30d}
";

const PATIENT: Bounds = Bounds { statement: Duration::from_secs(300), ..Bounds::USUAL };

pub struct Link {
    pub child: &'static str,
    pub column: &'static str,
    pub parent: &'static str,
    pub nullifies: bool,
}

impl Link {
    pub fn rule_name(&self) -> String {
        format!("{}.{}:{}", self.child, self.column, self.parent)
    }

    fn yaml(&self) -> String {
        let Self { child, column, parent, nullifies } = self;
        let action = if *nullifies { "async_nullify" } else { "async_delete" };
        format!("  {child}:\n    - {{table: {parent}, column: {column}, on_delete: {action}}}\n")
    }
}

pub fn rules_yaml() -> String {
    format!("loose_foreign_keys:\n{}{}", LINKS.iter().map(Link::yaml).collect::<String>(), PURGES_YAML)
}

/// Nothing else writes to the sample, so there are no late children to wait for.
pub fn config_yaml(server: &Server) -> String {
    let (main, ci) = (server.url("main"), server.url("ci"));
    format!("databases:\n  main: {{url: '{main}'}}\n  ci: {{url: '{ci}'}}\nsettle: 0s\n{}", rules_yaml())
}

pub struct Sample {
    main: Database,
    ci: Database,
}

impl Sample {
    pub async fn load(server: &Server) -> Result<Self> {
        let open =
            |name| Database::new(name, ConnInfo::parse(&server.url(name), &|_| None).map_err(Error::failed)?, None, 1);
        let admin = open("postgres")?.session(PATIENT.statement).await?;
        for (name, script) in [("main", include_str!("main.sql")), ("ci", include_str!("ci.sql"))] {
            admin.run(sql!("CREATE DATABASE {name}", name = Sql::ident(name))).await?;
            let tx = open(name)?.begin_with(PATIENT).await?;
            tx.run(script).await?;
            tx.commit().await?;
        }
        Ok(Self { main: open("main")?, ci: open("ci")? })
    }

    pub fn database_of(&self, table: &str) -> &Database {
        if table.starts_with("ci_") { &self.ci } else { &self.main }
    }

    pub async fn begin_at(&self, table: &str) -> Result<Tx> {
        self.database_of(table).begin_with(PATIENT).await
    }

    /// Deletes parents as an application would, knowing nothing of pgsweep, and returns their keys.
    pub async fn delete_namespaces(&self) -> Result<Vec<i64>> {
        let tx = self.main.begin().await?;
        let keys = tx.column(DELETE, &[]).await?;
        tx.commit().await?;
        Ok(keys)
    }
}

//! `pgsweep explain`

use clap::Args;

use super::output::{Exit, Output};
use crate::error::Result;
use crate::{Explain, ExplainedRule, Sweeper};

#[derive(Args)]
pub struct ExplainArgs {
    /// A rule's name, or a link's `child` or `child.column` [default: all rules]
    rule: Option<String>,
    /// Run one batch of up to 1,000 live rows, and roll it back
    #[arg(long)]
    analyze: bool,
    /// Print Markdown, ready to paste into a review
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub async fn run(sweeper: &Sweeper, args: ExplainArgs, output: Output) -> Result<Exit> {
    let request = args.rule.into_iter().fold(Explain::default().analyze(args.analyze), Explain::rule);
    output.report(&sweeper.explain(request).await?, |explained| {
        let mut page = Page { markdown: args.markdown, lines: Vec::new() };
        explained.rules.iter().for_each(|rule| page.rule(rule));
        page.lines.pop();
        if page.lines.is_empty() { vec!["the config has no rules".into()] } else { page.lines }
    });
    Ok(Exit::Done)
}

/// Paragraphs, each with an empty line after it.
struct Page {
    markdown: bool,
    lines: Vec<String>,
}

impl Page {
    fn rule(&mut self, rule: &ExplainedRule) {
        self.heading("##", &format!("{} (table {} in {})", rule.name, rule.table, rule.database));
        self.list(labelled("note", &rule.notes).chain(labelled("warning", &rule.warnings)));
        for statement in &rule.statements {
            let ran = if statement.analyzed { ", run and rolled back" } else { "" };
            let (stage, purpose, database) = (statement.stage.name(), &statement.purpose, &statement.database);
            self.heading("###", &format!("{stage} stage: {purpose} (in {database}{ran})"));
            self.code("sql", &statement.sql);
            self.list(statement.parameters.iter().zip(1..).map(|(meaning, number)| format!("${number}: {meaning}")));
            self.code("text", &statement.plan);
            self.list(labelled("warning", &statement.warnings));
        }
    }

    fn heading(&mut self, level: &str, text: &str) {
        let line = if self.markdown { format!("{level} {}", escape(text)) } else { text.to_owned() };
        self.lines.extend([line, String::new()]);
    }

    fn list(&mut self, items: impl Iterator<Item = String>) {
        let item = |text: String| if self.markdown { format!("- {}", escape(&text)) } else { format!("  {text}") };
        let items: Vec<String> = items.map(item).collect();
        if !items.is_empty() {
            self.lines.extend(items.into_iter().chain([String::new()]));
        }
    }

    fn code(&mut self, language: &str, text: &str) {
        let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or_default();
        let fence = self.markdown.then(|| "`".repeat(longest_run.max(2) + 1));
        let indent = if self.markdown { "" } else { "    " };
        self.lines.extend(fence.as_ref().map(|fence| format!("{fence}{language}")));
        self.lines.extend(text.lines().map(|line| format!("{indent}{}", line.replace('\t', " "))));
        self.lines.extend(fence.into_iter().chain([String::new()]));
    }
}

fn labelled(label: &str, texts: &[String]) -> impl Iterator<Item = String> {
    texts.iter().map(move |text| format!("{label}: {text}"))
}

/// An underscore inside a word means nothing in Markdown, and names are full of them.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "\\`*[]<>&~".contains(character) || (character == '_' && !escaped.ends_with(char::is_alphanumeric)) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

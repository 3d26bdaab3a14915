//! Prints findings, and turns them into an exit status.

use std::io::{self, Write};

use anstyle::Style;
use redial::Printable;
use redial::doctor::Severity;
use serde::{Serialize, Serializer};

use crate::Failure;
use crate::output::{self, BOLD, DIM, GREEN, RED, YELLOW};

/// How much of a finding's evidence is printed as text. JSON has it all.
const EVIDENCE_SHOWN: usize = 6;

/// A finding of either doctor, as JSON has it.
#[derive(Serialize)]
pub struct Finding {
    pub code: &'static str,
    #[serde(serialize_with = "as_text")]
    pub severity: Severity,
    pub message: String,
    pub fix: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    #[serde(flatten)]
    pub location: Option<Location>,
}

#[derive(Serialize)]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub worker: String,
}

impl From<&redial::doctor::Finding> for Finding {
    fn from(finding: &redial::doctor::Finding) -> Self {
        Self {
            code: finding.code.as_str(),
            severity: finding.severity,
            message: finding.message.clone(),
            fix: finding.fix.clone(),
            evidence: finding.evidence.clone(),
            location: None,
        }
    }
}

fn as_text<S: Serializer>(severity: &Severity, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(severity)
}

/// Prints each finding, and then a line that starts with `summary` and counts them.
pub fn print(findings: &[Finding], summary: &str) -> io::Result<()> {
    let mut out = output::stdout();
    for finding in findings {
        print_finding(&mut out, finding)?;
    }
    let count = |severity| findings.iter().filter(|it| it.severity == severity).count();
    match (count(Severity::Error), count(Severity::Warning)) {
        (0, 0) => writeln!(out, "{summary}: {GREEN}no problems found{GREEN:#}"),
        (errors, warnings) => writeln!(
            out,
            "{summary}: {}, {}",
            counted(errors, "error"),
            counted(warnings, "warning")
        ),
    }
}

/// Ends with an empty line.
pub fn print_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let (severity, style) = (finding.severity, style(finding.severity));
    let message = Printable(&finding.message);
    writeln!(
        out,
        "{style}{severity}[{}]{style:#}: {message}",
        finding.code
    )?;
    for line in finding.evidence.iter().take(EVIDENCE_SHOWN) {
        writeln!(out, "  {DIM}{}{DIM:#}", Printable(line))?;
    }
    if let more @ 1.. = finding.evidence.len().saturating_sub(EVIDENCE_SHOWN) {
        writeln!(out, "  {DIM}and {more} more{DIM:#}")?;
    }
    writeln!(out, "  {BOLD}fix:{BOLD:#} {}\n", Printable(&finding.fix))
}

/// An error among the findings decides the exit status, even if nobody read it.
pub fn conclude(findings: &[Finding], printed: io::Result<()>) -> Result<(), Failure> {
    if findings.iter().any(|it| it.severity == Severity::Error) {
        return Err(Failure::Reported);
    }
    Ok(printed?)
}

pub fn counted(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

fn style(severity: Severity) -> Style {
    match severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        _ => BOLD,
    }
}

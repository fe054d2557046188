//! Where a job's failure began, and how the command says so.

use super::problem::{Problem, Result, note, print};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use wavebell::job::{self, Job};
use wavebell::{Failure, Rank};
use wavebell_core::{ErrorKind, Status};

/// How long a rank with an echo waits for news of the cause, before it blames its peer.
const NEWS: Duration = Duration::from_millis(100);
/// The most echoes that are shown.
const ECHOES: usize = 8;

/// A failed launch, in the form in which it travels between ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// It starts with "rank N".
    pub text: String,
    /// Only who has which error.
    brief: String,
    echo_of: Option<u32>,
    /// Whether it only says that the queue pair was stopped.
    flushed: bool,
    fields: Value,
}

impl From<&Failure> for Account {
    fn from(failure: &Failure) -> Self {
        let (error, rank) = (failure.error(), failure.rank().map(|rank| rank.0));
        let mut fields = json!({
            "rank": rank,
            "peer": error.peer().map(|peer| peer.0),
            "qp": error.qp(),
            "qpn": failure.qp_number().map(|number| number.0),
        });
        match error.kind() {
            ErrorKind::Completion(status) => fields["status"] = status.name().into(),
            ErrorKind::Timeout(wait) => fields["waiting_for"] = wait.to_string().into(),
            other => fields["error"] = other.to_string().into(),
        }
        fields["vendor_syndrome"] = failure.vendor_syndrome().into();
        fields["request"] = failure.request().map_or(Value::Null, |request| {
            without_nulls(json!({
                "index": request.position,
                "op": request.operation.to_string().replace('-', "_"),
                "len": request.len,
                "laddr": request.local.map(|local| local.address().to_string()),
                "lkey": request.local.map(|local| local.key().0),
                "raddr": request.remote.map(|remote| remote.address().to_string()),
                "rkey": request.remote.map(|remote| remote.key().0),
                "imm": request.immediate,
            }))
        });
        if let Some(counters) = failure.counters() {
            fields["reserved"] = counters.reserved.into();
            fields["published"] = counters.published.into();
            fields["completed"] = counters.completed.into();
        }
        fields["likely_cause"] = failure.likely_cause().into();
        Self {
            text: failure.to_string(),
            brief: rank.map_or(error.to_string(), |rank| format!("rank {rank}, {error}")),
            echo_of: failure.echo_of().map(|rank| rank.0),
            flushed: error.kind() == ErrorKind::Completion(Status::WrFlushErr),
            fields: without_nulls(fields),
        }
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}

/// The rank to blame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub rank: u32,
    /// It starts with "rank N".
    text: String,
    /// The failed launch that shows it, which may be another rank's.
    launch: Option<Value>,
    /// Whether that rank says so itself, and so is alive.
    pub admitted: bool,
}

impl Cause {
    /// `deed` is the rest of a sentence that starts with the rank.
    pub fn new(rank: u32, deed: impl std::fmt::Display) -> Self {
        Self::said(rank, format!("rank {rank} {deed}"))
    }

    /// `text` is that of an error of the job.
    pub fn said(rank: u32, text: String) -> Self {
        Self { rank, text, launch: None, admitted: false }
    }

    /// What an echo says of the peer.
    fn of_echo(peer: u32, echo: &Account) -> Self {
        let cause = Self::new(peer, format_args!("does not answer; {}", echo.text));
        Self { launch: Some(echo.fields.clone()), ..cause }
    }

    /// What the job knows of a failure, if it knows of one.
    pub fn known_to(job: &Job) -> Option<Self> {
        let error = job.check().err()?;
        let job::Error::Rank { rank, detail, .. } = &error else { return None };
        Some(serde_json::from_str(detail).unwrap_or_else(|_| Self::new(rank.0, detail)))
    }

    /// Ends the job. The other ranks learn this whole, unless they know of an earlier cause.
    fn spread(&self, job: &Job) {
        job.abort(Rank(self.rank), &json!(self).to_string());
    }

    /// Prints it, and then its echoes.
    pub fn tell(&self, echoes: &[&Account], as_json: bool) -> Result<ExitCode> {
        note(format_args!("cause: {}", self.text));
        let shown = &echoes[..echoes.len().min(ECHOES)];
        shown.iter().for_each(|echo| note(format_args!("echo: {}", echo.brief)));
        if echoes.len() > ECHOES {
            note(format_args!("echo: and {} more ranks", echoes.len() - ECHOES));
        }
        if as_json {
            let echoes: Vec<_> = echoes.iter().map(|echo| &echo.fields).collect();
            // The status stays 1 even if nobody reads this.
            let _ = print(super::json::line(without_nulls(json!({
                "verified": false,
                "cause_rank": self.rank,
                "cause": self.text,
                "failure": self.launch,
                "echoes": echoes,
            }))));
        }
        Ok(ExitCode::FAILURE)
    }
}

/// How a rank ended.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Done(Vec<String>),
    /// It has refused its input, or could not join.
    Refused(Problem),
    /// The failure began here.
    Began(Cause),
    /// It began at another rank, as far as this one knows. Its own launch may show an echo.
    Followed(Cause, Option<Account>),
    /// It could not say.
    Silent(Cause),
}

impl Report {
    /// Tells the other ranks where `problem` began. A second call changes nothing.
    pub fn of(job: &Job, problem: Problem) -> Self {
        let me = job.rank().0;
        let (suspect, echo) = match problem {
            Problem::Launch(account) => match account.echo_of {
                Some(peer) => (Cause::of_echo(peer, &account), Some(*account)),
                None => {
                    let Account { text, fields, .. } = *account;
                    return Self::began(
                        job,
                        Cause { launch: Some(fields), ..Cause::said(me, text) },
                    );
                }
            },
            Problem::Echo { rank, message } => (Cause::said(rank, message), None),
            Problem::Failed(why) => {
                return Self::began(job, Cause::new(me, format_args!("failed: {why}")));
            }
            other => {
                Self::began(job, Cause::new(me, "refused its input"));
                return Self::Refused(other);
            }
        };
        // The peer may have failed only by an echo of its own, and news travels slower than errors.
        let start = Instant::now();
        while job.check().is_ok() && start.elapsed() < NEWS {
            std::thread::sleep(NEWS / 20);
        }
        suspect.spread(job);
        Self::Followed(Cause::known_to(job).unwrap_or(suspect), echo.filter(|echo| !echo.flushed))
    }

    fn began(job: &Job, cause: Cause) -> Self {
        let cause = Cause { admitted: true, ..cause };
        cause.spread(job);
        Self::Began(cause)
    }

    fn echo(&self) -> Option<&Account> {
        if let Self::Followed(_, echo) = self { echo.as_ref() } else { None }
    }
}

/// Where the failure began, by the reports of all ranks, in rank order.
fn trace_back(reports: &[Report]) -> Option<Cause> {
    let pick = |wanted: fn(&Report) -> Option<&Cause>| -> Vec<&Cause> {
        reports.iter().filter_map(wanted).collect()
    };
    let began = pick(|it| if let Report::Began(cause) = it { Some(cause) } else { None });
    let heard = pick(|it| if let Report::Followed(cause, _) = it { Some(cause) } else { None });
    let silent = pick(|it| if let Report::Silent(cause) = it { Some(cause) } else { None });
    let is_heard = |cause: &&&Cause| heard.first().is_some_and(|heard| heard.rank == cause.rank);
    if let Some(&cause) = began.iter().find(is_heard).or(began.first()) {
        return Some(cause.clone());
    }
    // A rank that is blamed may itself have been waiting for another.
    let mut cause = (*heard.first().or(silent.first())?).clone();
    let mut visited = vec![false; reports.len()];
    while let Some(echo) = reports.get(cause.rank as usize).and_then(Report::echo) {
        visited[cause.rank as usize] = true;
        match echo.echo_of.filter(|&peer| visited.get(peer as usize) == Some(&false)) {
            Some(peer) => cause = Cause::of_echo(peer, echo),
            None => break,
        }
    }
    Some(match silent[..] {
        [alone] if alone.rank != cause.rank => alone.clone(),
        _ => cause,
    })
}

/// Prints the job's results, or the one problem that the others follow from.
pub fn conclude(reports: &[Report], as_json: bool) -> Result<ExitCode> {
    for report in reports {
        if let Report::Refused(problem) = report {
            return Err(problem.clone());
        }
    }
    if let Some(cause) = trace_back(reports) {
        let is_other = |echo: &&Account| cause.launch.as_ref() != Some(&echo.fields);
        let echoes: Vec<_> = reports.iter().filter_map(Report::echo).filter(is_other).collect();
        return cause.tell(&echoes, as_json);
    }
    if let Some(Report::Done(lines)) = reports.first() {
        lines.iter().try_for_each(print)?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rank that has heard rank 2 blamed, and whose own launch waited for `peer`.
    fn waited_for(peer: u32) -> Report {
        let (text, brief, fields) = (String::new(), String::new(), Value::Null);
        let echo = Account { text, brief, echo_of: Some(peer), flushed: false, fields };
        Report::Followed(Cause::new(2, "is late"), Some(echo))
    }

    #[test]
    fn blame_goes_to_the_end_of_a_chain_of_waits() {
        let blamed = |reports: &[Report]| trace_back(reports).map(|cause| cause.rank);
        let cancelled = || Report::Followed(Cause::new(2, "is late"), None);
        assert_eq!(blamed(&[cancelled(), waited_for(0), waited_for(1), waited_for(2)]), Some(0));
        assert_eq!(blamed(&[waited_for(2), waited_for(0), waited_for(1)]), Some(0));
        let stopped = Report::Silent(Cause::new(1, "had to be ended"));
        assert_eq!(blamed(&[waited_for(2), stopped, cancelled()]), Some(1));
        assert_eq!(blamed(&[Report::Done(Vec::new())]), None);
    }
}

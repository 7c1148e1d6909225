//! `ask_owner`: a question in the inbox, and its answer. An answer is words, and grants nothing.

use crate::Result;
use crate::inbox::Inbox;
use crate::inbox::flood::{MAX_HOURLY, check_flood};
use crate::journal::{Subject, record};
use crate::notices::Topic;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use writ_ipc::{clock, random};
use writ_protocol::audit::Audit;
use writ_protocol::ids::QuestionId;
use writ_protocol::tools::arguments::AskOwner;
use writ_protocol::tools::results::{QuestionResult, QuestionStatus};
use writ_protocol::tools::{self, DEFAULT_WAIT};
use writ_protocol::{Code, Refusal, Timestamp, later};

/// Seconds for which asking again gives the same answer, counted from when the agent first saw it.
const ANSWER_STANDS: u64 = 3600;

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    pub agent: String,
    pub job: Option<String>,
    pub text: String,
    pub asked_at: Timestamp,
    pub answer: Option<String>,
    declined: bool,
    seen_at: Option<Timestamp>,
}

record!(Question,
    "questions",
    |record| id: QuestionId = record.id,
    parent = record.agent,
    open = record.answer.is_none()
);

impl Inbox {
    pub async fn ask_owner(&self, agent: &str, arguments: &AskOwner) -> Result<QuestionResult> {
        let id = self.ask(agent, arguments)?;
        let answered =
            || Ok(Some(self.journal.get::<Question>(&id)?).filter(|question| question.answer.is_some()));
        let Some(question) =
            self.journal.watch(Instant::now() + tools::wait(arguments.wait, DEFAULT_WAIT), answered).await?
        else {
            let next = "Ask the same question again to go on waiting; it is not sent twice.";
            let status = QuestionStatus::Waiting;
            return Ok(QuestionResult {
                ok: true,
                question: id,
                status,
                answer: None,
                next: Some(next.to_owned()),
            });
        };
        if question.seen_at.is_none() {
            self.journal.put(&Question { seen_at: Some(clock::now()), ..question.clone() })?;
        }
        let status = if question.declined { QuestionStatus::Declined } else { QuestionStatus::Answered };
        Ok(QuestionResult { ok: true, question: id, status, answer: question.answer, next: None })
    }

    /// The id of the question, which is an earlier one's if this only repeats it.
    fn ask(&self, agent: &str, arguments: &AskOwner) -> Result<QuestionId> {
        let text = arguments.question.trim();
        if text.is_empty() {
            return Err(Refusal::new(Code::InvalidParams, "`question` is empty.", "Ask something."));
        }
        let job = match arguments.job.as_deref() {
            None | Some("") => None,
            Some(id) => Some(self.journal.job_of(agent, id)?.id),
        };
        let now = clock::now();
        let mut waiting = self.journal.open_ones::<Question>()?;
        waiting.retain(|question| question.agent == agent);
        let recent = self.journal.newest::<Question>(agent, MAX_HOURLY)?;
        let stands =
            |question: &&Question| question.seen_at.is_none_or(|seen| now < later(seen, ANSWER_STANDS));
        if let Some(same) = waiting
            .iter()
            .chain(&recent)
            .filter(stands)
            .find(|question| question.text == text && question.job == job)
        {
            return Ok(same.id.clone());
        }
        check_flood("questions", waiting.len(), recent.iter().map(|question| question.asked_at), now)?;
        let (id, agent, text) = (QuestionId::new(random::id('q')), agent.to_owned(), text.to_owned());
        let question =
            Question { id, agent, job, text, asked_at: now, answer: None, declined: false, seen_at: None };
        self.journal.write(|| {
            let audit = Audit::QuestionAsked { question: question.id.clone(), text: question.text.clone() };
            self.record_question(&question, audit, None)?;
            self.notices.notify_of_item(
                Topic::Waiting,
                &question.agent,
                "A question waits. See `writ inbox`.",
                &question.id,
            )
        })?;
        Ok(question.id)
    }

    pub fn answer(&self, id: &QuestionId, answer: &str, declined: bool, operator: u32) -> Result<()> {
        let question = Question { answer: Some(answer.to_owned()), declined, ..self.journal.get(id)? };
        let (id, text) = (question.id.clone(), answer.to_owned());
        let audit = if declined {
            Audit::QuestionDeclined { question: id, text }
        } else {
            Audit::QuestionAnswered { question: id, text }
        };
        self.record_question(&question, audit, Some(operator))
    }

    fn record_question(&self, question: &Question, audit: Audit, operator: Option<u32>) -> Result<()> {
        let subject = Subject::agent_or_its_job(&question.agent, question.job.as_deref()).by(operator);
        self.journal.write(|| {
            self.journal.put(question)?;
            self.journal.event(subject, audit)
        })
    }
}

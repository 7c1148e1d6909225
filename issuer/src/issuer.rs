//! Who may ask the issuer for what.

use crate::challenges::Challenges;
use crate::enrolment::Enrolments;
use crate::signing::{Approver, Signer, storage};
use serde_json::{Value, json};
use std::io;
use writ_ipc::Layout;
use writ_protocol::instance::Instance;
use writ_protocol::issuing::{PageRequest, Request};
use writ_protocol::job::Job;
use writ_protocol::passkey::{Confirmed, Decision, Response};
use writ_protocol::{Code, Refusal};

pub struct Issuer {
    layout: Layout,
    signer: Signer,
    enrolments: Enrolments,
    challenges: Challenges,
}

impl Issuer {
    pub fn open(layout: Layout) -> io::Result<Self> {
        let signer = Signer::open(layout.clone())?;
        let (enrolments, challenges) = (Enrolments::new(layout.clone()), Challenges::new(layout.clone()));
        Ok(Self { layout, signer, enrolments, challenges })
    }

    pub fn answer(&mut self, instance: &Instance, uid: u32, request: Request) -> Result<Value, Refusal> {
        let is_permitted = match request {
            Request::Page(_) => instance.is_page(uid),
            _ => instance.is_operator(uid),
        };
        if !is_permitted {
            let message = format!("uid {uid} may not ask that of the issuer.");
            return Err(Refusal::new(Code::NotPermitted, message, "Nothing was signed."));
        }
        if matches!(request, Request::Sign { .. } | Request::SignTrial { .. } | Request::Accept { .. }) {
            instance.check_no_passkey_required("/")?;
        }
        Ok(match request {
            Request::Sign { job, digest, complete } => {
                let approver = Approver { uid, passkey: None };
                json!(self.signer.sign(instance, approver, *job, digest, complete)?)
            }
            Request::SignTrial { job, live } => json!(self.signer.sign_trial(instance, uid, *job, live)?),
            Request::Accept { attempt, digest } => json!(self.signer.accept(instance, uid, attempt, digest)?),
            Request::Rotate => {
                self.signer.rotate(uid).map_err(storage)?;
                json!(self.layout.issuer_keys()?)
            }
            Request::Invite { operator } => json!(self.enrolments.invite(instance, uid, operator)?),
            Request::RemovePasskey { id } => {
                json!(self.enrolments.remove(&self.signer, instance, uid, &id)?)
            }
            Request::Page(request) => self.answer_page(instance, request)?,
        })
    }

    fn answer_page(&mut self, instance: &Instance, request: PageRequest) -> Result<Value, Refusal> {
        Ok(match request {
            PageRequest::BeginEnrolment { token } => self.enrolments.begin(instance, &token)?,
            PageRequest::Enrol { token, name, credential } => {
                let passkey = self.enrolments.finish(&self.signer, instance, &token, &name, &credential)?;
                json!(self.signer.sign_in(instance, &passkey)?)
            }
            PageRequest::Challenge { decision, operator } => {
                json!(self.challenges.make(instance, decision, operator)?)
            }
            PageRequest::SignIn(response) => match self.challenges.verify(instance, response)? {
                (Decision::SignIn, confirmation) => {
                    json!(self.signer.sign_in(instance, &confirmation.passkey)?)
                }
                _ => return Err(made_for_something_else()),
            },
            PageRequest::Confirm { response, job } => json!(self.confirm(instance, response, job)?),
        })
    }

    fn confirm(
        &mut self,
        instance: &Instance,
        response: Response,
        job: Option<Box<Job>>,
    ) -> Result<Confirmed, Refusal> {
        let (decision, confirmation) = self.challenges.verify(instance, response)?;
        let uid = confirmation.passkey.operator;
        let (signing, acceptance) = match (decision, job) {
            (Decision::Grant { job: digest, complete, .. }, Some(job)) => {
                let approver = Approver { uid, passkey: Some(confirmation.passkey.id.clone()) };
                (Some(self.signer.sign(instance, approver, *job, digest, complete)?), None)
            }
            (Decision::Accept { item, .. }, None) => {
                (None, Some(self.signer.accept(instance, uid, item.id, item.digest)?))
            }
            (Decision::SignIn | Decision::Grant { .. }, _) | (_, Some(_)) => {
                return Err(made_for_something_else());
            }
            (_, None) => (None, None),
        };
        Ok(Confirmed { confirmation: self.signer.confirm(&confirmation)?, signing, acceptance })
    }
}

fn made_for_something_else() -> Refusal {
    Refusal::new(
        Code::NotPermitted,
        "The passkey was used for something else.",
        "Nothing was signed. Try again.",
    )
}

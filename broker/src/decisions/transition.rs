//! The states of an attempt, and every way from one to another.

use writ_protocol::report::AttemptState::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The broker restarted, the lease lapsed, or an outcome is unknown.
    Interrupt,
    /// Nothing is unknown, and the workspace is free.
    Reconcile,
    /// Proof, and a completion grant.
    Complete,
    /// Proof, and a person must look.
    Review,
    Block,
    /// The operator signed an acceptance, and the proof still holds.
    Accept,
    SendBack,
    /// The landing of its draft, which needed proof or an acceptance to begin, has been applied.
    Land,
    /// A command has changed the draft that waits for review.
    Withdraw,
    /// Nothing is unknown.
    Release,
    /// The duration is spent or the grant has ended. An attempt that waits for a person goes on waiting.
    Fail,
    /// Its scheduled occurrence is over, its workspace is no longer the job's, or a commit was given up.
    Overtake,
}

/// The state after `trigger`, or `None` where it does not apply.
pub fn next(state: AttemptState, trigger: Trigger) -> Option<AttemptState> {
    Some(match (state, trigger) {
        (Completed | Released | Failed, _) => return None,
        (Running, Trigger::Interrupt) => ReconciliationRequired,
        (ReconciliationRequired, Trigger::Reconcile) | (NeedsReview | Blocked, Trigger::SendBack) => Running,
        (Running, Trigger::Complete) | (NeedsReview, Trigger::Accept) => Completed,
        (Running | ReconciliationRequired | NeedsReview, Trigger::Land) => Completed,
        (NeedsReview, Trigger::Withdraw) => Running,
        (Running, Trigger::Review) => NeedsReview,
        (Running, Trigger::Block) => Blocked,
        (_, Trigger::Release) => Released,
        (Running | ReconciliationRequired, Trigger::Fail) | (_, Trigger::Overtake) => Failed,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{Trigger::*, *};

    const STATES: [AttemptState; 7] =
        [Running, ReconciliationRequired, NeedsReview, Blocked, Completed, Released, Failed];
    const TRIGGERS: [Trigger; 12] = [
        Interrupt, Reconcile, Complete, Review, Block, Accept, SendBack, Land, Withdraw, Release, Fail,
        Overtake,
    ];

    #[test]
    fn final_states_stay_and_all_others_have_a_way_out() {
        for state in STATES {
            assert_eq!(TRIGGERS.iter().all(|&trigger| next(state, trigger).is_none()), state.is_final());
            assert_eq!(next(state, Release).is_some(), !state.is_final());
        }
    }

    #[test]
    fn only_proof_leads_to_completion() {
        let pairs = STATES.into_iter().flat_map(|state| TRIGGERS.map(|trigger| (state, trigger)));
        let ways: Vec<_> =
            pairs.filter(|&(state, trigger)| next(state, trigger) == Some(Completed)).collect();
        let (landings, others): (Vec<_>, Vec<_>) =
            ways.into_iter().partition(|(_, trigger)| *trigger == Land);
        assert_eq!(others, [(Running, Complete), (NeedsReview, Accept)]);
        assert_eq!(landings, [Running, ReconciliationRequired, NeedsReview].map(|state| (state, Land)));
    }
}

//! The reviewer, which lives to resolve one job for the page. The jailer has given it an operator's access to files.

use serde_json::json;
use writ_ipc::link::Link;
use writ_ipc::wire::{self, Frame};
use writ_jailer::WorkspaceAccess;
use writ_operator::reviewer::Order;
use writ_protocol::launch::{Reply, Request};

/// Answers `frame` on the broker's socket, and gives an exit status.
pub fn answer(access: WorkspaceAccess, frame: &str) -> i32 {
    let answer = || {
        let Frame { id, body: Request::Review { order, .. }, .. } = wire::decode(frame.as_bytes())? else {
            return Err(std::io::ErrorKind::InvalidData.into());
        };
        let order: Order = serde_json::from_value(order)?;
        // Looking a user up can take a connection to the name service, which the filter then forbids.
        let author = order.resolver.author(&order.item);
        let reviewed = writ_worker::connect_reviewer(&access).and_then(|()| order.carry_out(&author));
        let reply = reviewed.map_or_else(Reply::Refused, |reviewed| Reply::Reviewed(json!(reviewed)));
        Link::new(access.broker.try_clone()?).send(id, &reply)
    };
    answer().map_or(1, |()| 0)
}

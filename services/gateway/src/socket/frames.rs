//! What each message from a host does.

use std::{task::Waker, time::Instant};

use lobby_protocol::{
    PING, PONG,
    close::Close,
    down,
    json::check_members,
    up::{self, Refusal},
};

use super::{End, Socket, reader::Message};
use crate::{frame, membership::Membership};

impl Socket {
    pub(super) fn handle(&mut self, message: Message, waker: &Waker, now: Instant) -> Result<(), End> {
        match message {
            Message::Text(text) if text == PING => self.wire.outbox.push_back(frame::text(PONG)),
            Message::Text(text) if self.membership.is_none() => self.hello(&text, waker)?,
            Message::Text(text) => self.act(&text, now).unwrap_or_else(|refusal| self.refuse(&refusal)),
            Message::Binary if self.membership.is_none() => return Err(Close::HelloFirst.into()),
            Message::Binary => self.refuse(&Refusal::invalid("frames must be text")),
            Message::Ping(payload) => self.wire.outbox.push_back(frame::pong(&payload)),
            Message::Close(code) => return Err(End::ByPeer(code)),
            Message::Nothing => {}
        }
        Ok(())
    }

    fn hello(&mut self, text: &str, waker: &Waker) -> Result<(), Close> {
        check_members(text, self.gateway.settings.limits.json_members).map_err(|_| Close::HelloFirst)?;
        let hello = up::parse_hello(text, &self.gateway.settings.limits)?;
        self.membership = Some(Membership::join(
            &self.gateway,
            &self.admission.project,
            self.admission.grant.clone(),
            hello,
            waker.clone(),
        )?);
        Ok(())
    }

    fn act(&mut self, text: &str, now: Instant) -> Result<(), Refusal> {
        let Some(membership) = &mut self.membership else { return Ok(()) };
        let limits = &self.gateway.settings.limits;
        check_members(text, limits.json_members).map_err(|error| Refusal::invalid(format!("the frame {error}")))?;
        membership.send(up::parse(text, membership.host(), limits)?, now)
    }

    fn refuse(&mut self, refusal: &Refusal) {
        self.gateway.metrics.refused(refusal.code);
        self.wire.outbox.push_back(frame::text(&down::error(refusal)));
    }
}

//! The inbox on a terminal: a list, and one item at a time. A key only starts a decision, which is
//! then made on the ordinary screen, exactly as `writ approve` and `writ reject` make it.

use super::faults;
use super::flags::NarrowingFlags;
use super::item::{self, Opened};
use crate::context::Context;
use crate::jobs::authorize::Consent;
use crate::jobs::page::{self, Look, Page, Tone};
use crate::jobs::terminal::{self, Terminal};
use crate::operate::style::Paint;
use anyhow::{Context as _, Result, anyhow};
use clap::Parser;
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use std::io::{self, Write};
use std::process::ExitCode;
use writ_operator::narrow::Narrowing;
use writ_protocol::report::InboxItem;

#[derive(PartialEq, Eq)]
enum Choice {
    Approve,
    Narrow,
    Reject,
    RejectAll,
    /// Rejects a proposal with the faults that are on the screen.
    SendBack(String),
    /// Offers to reject a proposal with what its review doubts.
    OfferDoubts(String),
    Refresh,
    Quit,
}

pub fn run(context: &Context) -> Result<ExitCode> {
    let mut selected = 0;
    loop {
        // The list changes only between decisions, so nothing moves under the cursor.
        let items = super::fetch(context)?;
        if items.is_empty() {
            return context.show(&items, || "Nothing waits for you.".to_owned());
        }
        selected = selected.min(items.len() - 1);
        match browse(context, &items, &mut selected)? {
            Choice::Quit => return Ok(ExitCode::SUCCESS),
            Choice::Refresh => {}
            choice => {
                let mut terminal = Terminal::open().context("the terminal is gone")?;
                if let Err(error) = decide(context, &items[selected], choice, &mut terminal) {
                    context.report(&error);
                }
                terminal.ask("Press Enter to go back to the inbox.")?;
            }
        }
    }
}

fn decide(context: &Context, item: &InboxItem, choice: Choice, terminal: &mut Terminal) -> Result<ExitCode> {
    #[derive(Parser)]
    #[command(name = "narrow", no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        narrowing: NarrowingFlags,
    }
    let narrowing = match choice {
        Choice::Reject | Choice::RejectAll => {
            let all = format!("every proposal and question from {}", item.agent);
            let what = if choice == Choice::Reject { &item.id } else { &all };
            return match terminal
                .ask(&format!("To reject {what}, give the agent a reason. Enter alone goes back."))?
            {
                reason if reason.is_empty() => Ok(ExitCode::SUCCESS),
                reason if choice == Choice::Reject => {
                    super::report(context, &super::reject(context, item, &reason)?)
                }
                reason => super::reject_all(context, &item.agent, &reason),
            };
        }
        Choice::SendBack(found) => return super::report(context, &faults::send_back(context, item, &found)?),
        Choice::OfferDoubts(doubts) => {
            faults::offer_doubts(context, item, &doubts, terminal)?;
            return Ok(ExitCode::SUCCESS);
        }
        Choice::Narrow => {
            let line = terminal.ask("Narrow it, as in: --expires 1h --write src/api --without push --param post.room=ops --rate post=1/1h")?;
            let words = shlex::split(&line).context("a quote is not closed")?;
            Flags::try_parse_from(words).map_err(|error| anyhow!("{error}"))?.narrowing.into()
        }
        _ => Narrowing::default(),
    };
    match item::open(context, item.clone(), &narrowing, false) {
        Ok(opened) => super::approve(context, opened, &Consent::default(), None, Default::default()),
        Err(error) => faults::report(context, item, error, Terminal::open()),
    }
}

fn browse(context: &Context, items: &[InboxItem], selected: &mut usize) -> Result<Choice> {
    let screen = Screen::enter()?;
    let rows = super::table(items.iter());
    loop {
        let room = screen.room().saturating_sub(1).max(1);
        let top = *selected / room * room;
        let width = screen.look().width.saturating_sub(3);
        let row = |at: usize| {
            let text = page::fit(&rows[at], width);
            if at == *selected + 1 {
                Paint::Inverted.on(&format!("> {text}"), true)
            } else {
                format!("  {text}")
            }
        };
        let body: Vec<_> = std::iter::once(0).chain((top + 1..rows.len()).take(room)).map(row).collect();
        let keys = "Enter open  a approve  n narrow  r reject  R reject agent's all  g reload  q quit";
        screen.draw(&format!("writ inbox: {} of {}", *selected + 1, items.len()), &body, keys)?;
        let choice = match key()? {
            KeyCode::Enter | KeyCode::Right => read(context, &screen, &items[*selected])?,
            KeyCode::Char('q') | KeyCode::Esc => Some(Choice::Quit),
            KeyCode::Char('g') => Some(Choice::Refresh),
            KeyCode::Char('R') => Some(Choice::RejectAll),
            key => {
                *selected = moved(*selected, key, room, items.len() - 1);
                decision(key)
            }
        };
        if let Some(choice) = choice {
            return Ok(choice);
        }
    }
}

/// Shows one item. `None` goes back to the list.
fn read(context: &Context, screen: &Screen, item: &InboxItem) -> Result<Option<Choice>> {
    screen.draw(&format!("writ inbox: {}", item.id), &[], "Opening...")?;
    let (page, send_back) = match item::open(context, item.clone(), &Narrowing::default(), false) {
        Ok(Opened { page, .. }) => (page, faults::doubts(context, item).map(Choice::OfferDoubts)),
        Err(error) => {
            let (mut page, found) = (Page::default(), faults::of(context, item));
            for line in found.clone().unwrap_or_else(|| format!("{error:#}")).lines() {
                page.say(Tone::Removed, line);
            }
            (page, found.map(Choice::SendBack))
        }
    };
    let keys = match send_back {
        Some(Choice::SendBack(_)) => "Space more  s send this back to the agent  r reject  q back",
        Some(_) => "Space more  a approve  n narrow  s send its notes back  r reject  q back",
        None => "Space more  a approve  n narrow  r reject  q back",
    };
    let (mut top, mut look) = (0, screen.look());
    let mut rows = page.rows(look);
    loop {
        if screen.look().width != look.width {
            look = screen.look();
            rows = page.rows(look);
        }
        let (room, total) = (screen.room(), rows.len());
        let last = total.saturating_sub(room);
        top = top.min(last);
        let end = total.min(top + room);
        let more = if end < total { ", MORE BELOW" } else { "" };
        let title = format!("writ inbox: {}, lines {} to {end} of {total}{more}", item.id, top + 1);
        screen.draw(&title, &rows[top..end], keys)?;
        match key()? {
            KeyCode::Char('q') | KeyCode::Esc | KeyCode::Left => return Ok(None),
            KeyCode::Char(faults::KEY) if send_back.is_some() => return Ok(send_back),
            key if decision(key).is_some() => return Ok(decision(key)),
            key => top = moved(top, key, room, last),
        }
    }
}

fn decision(key: KeyCode) -> Option<Choice> {
    match key {
        KeyCode::Char('a') => Some(Choice::Approve),
        KeyCode::Char('n') => Some(Choice::Narrow),
        KeyCode::Char('r') => Some(Choice::Reject),
        _ => None,
    }
}

fn moved(at: usize, key: KeyCode, page: usize, last: usize) -> usize {
    match key {
        KeyCode::Down | KeyCode::Char('j') => at + 1,
        KeyCode::Up | KeyCode::Char('k') => at.saturating_sub(1),
        KeyCode::PageDown | KeyCode::Char(' ') => at + page,
        KeyCode::PageUp | KeyCode::Char('b') => at.saturating_sub(page),
        KeyCode::Home => 0,
        KeyCode::End => last,
        _ => at,
    }
    .min(last)
}

/// The next key. Anything else, such as a resize, only redraws.
fn key() -> io::Result<KeyCode> {
    Ok(match event::read()? {
        Event::Key(KeyEvent { code: KeyCode::Char('c' | 'd'), modifiers: KeyModifiers::CONTROL, .. }) => {
            KeyCode::Esc
        }
        Event::Key(key) if !key.modifiers.contains(KeyModifiers::CONTROL) => key.code,
        _ => KeyCode::Null,
    })
}

/// The alternate screen in raw mode, until it is dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        crossterm::terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    fn look(&self) -> Look {
        terminal::look(&io::stdout())
    }

    /// The rows between the title and the keys.
    fn room(&self) -> usize {
        terminal::height(io::stdout()).saturating_sub(3).max(1)
    }

    fn draw(&self, title: &str, body: &[String], keys: &str) -> io::Result<()> {
        let bar = |text: &str| Paint::Bold.on(page::fit(text, self.look().width.saturating_sub(1)), true);
        let body = body.iter().cloned().chain(std::iter::repeat(String::new())).take(self.room() + 1);
        let mut frame = Vec::new();
        for (row, line) in (0..=u16::MAX).zip([bar(title)].into_iter().chain(body).chain([bar(keys)])) {
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            frame.extend(line.as_bytes());
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Nothing more can be done for a terminal that refuses these.
        let _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

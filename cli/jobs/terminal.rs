//! The person at the terminal.

use super::page::{Look, Page, Tone};
use crate::operate::style;
use anstream::stream::RawStream;
use anyhow::Result;
use crossterm::event::{self, Event, KeyCode};
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::fd::AsFd;

/// How a page should look on `stream`.
pub fn look(stream: &(impl AsFd + RawStream)) -> Look {
    let width = match rustix::termios::tcgetwinsize(stream) {
        Ok(size) if size.ws_col > 0 => usize::from(size.ws_col).min(120),
        _ => 100,
    };
    Look { width, colour: style::colour(stream) }
}

pub fn height(stream: impl AsFd) -> usize {
    rustix::termios::tcgetwinsize(stream)
        .ok()
        .filter(|size| size.ws_row > 0)
        .map_or(24, |size| size.ws_row.into())
}

/// A page as standard output should have it.
pub fn render(page: &Page) -> String {
    page.render(look(&io::stdout()))
}

/// Someone who types on standard input and can see what is shown. A pipe is nobody.
pub struct Terminal {
    screen: Box<dyn Write>,
    look: Look,
    height: usize,
}

impl Terminal {
    pub fn open() -> Option<Self> {
        fn on(stream: impl RawStream + AsFd + 'static) -> Option<Terminal> {
            let (look, height) = (look(&stream), height(&stream));
            stream.as_fd().is_terminal().then(|| Terminal { look, height, screen: Box::new(stream) })
        }
        on(io::stdout()).or_else(|| on(io::stderr())).filter(|_| io::stdin().is_terminal())
    }

    /// Shows a page. If its top has scrolled away, says so, with `gist`.
    pub fn show(&mut self, page: &Page, gist: &str) -> Result<()> {
        let mut page = page.clone();
        let rows = page.rows(self.look).len();
        if rows + 3 > self.height {
            page.gap();
            page.say(Tone::Risk, format!("That was {rows} lines: scroll up and read from the top. {gist}"));
        }
        Ok(self.screen.write_all(page.render(self.look).as_bytes())?)
    }

    /// Puts a question, and returns the line typed. End of input is an empty line.
    pub fn ask(&mut self, question: &str) -> Result<String> {
        self.prompt(question)?;
        let mut line = Vec::new();
        io::stdin().lock().take(16 * 1024).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(&line).trim().to_owned())
    }

    /// Puts a question, and answers whether the next key is `wanted`. It needs no Enter.
    pub fn presses(&mut self, wanted: char, question: &str) -> Result<bool> {
        self.prompt(question)?;
        crossterm::terminal::enable_raw_mode()?;
        let pressed = loop {
            match event::read() {
                Ok(Event::Key(key)) => {
                    break Ok(key.code == KeyCode::Char(wanted) && key.modifiers.is_empty());
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        crossterm::terminal::disable_raw_mode()?;
        writeln!(self.screen)?;
        Ok(pressed?)
    }

    fn prompt(&mut self, question: &str) -> Result<()> {
        crate::signals::end_on_interrupt()?;
        let mut page = Page::default();
        page.say(Tone::Strong, question);
        write!(self.screen, "\n{}> ", page.render(self.look))?;
        Ok(self.screen.flush()?)
    }

    pub fn agrees(&mut self, question: &str) -> Result<bool> {
        let answer = self.ask(&format!("{question} [y/N]"))?;
        Ok(["y", "yes", "authorize"].contains(&answer.to_lowercase().as_str()))
    }
}

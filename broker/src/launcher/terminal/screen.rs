//! The rows that a program can still draw on, and the codes that move the cursor or erase.

use super::{Text, is_code};
use std::collections::VecDeque;
use unicode_width::UnicodeWidthChar;

const ROWS: usize = 128;
/// A longer line wraps, and is joined again in the text.
const COLUMNS: usize = 4096;
const TAB_STOP: usize = 8;
/// A code of a few bytes can ask for thousands of blanks. Each byte of output pays for this many.
const BLANKS_PER_BYTE: usize = 8;
const MAX_CREDIT: usize = ROWS * COLUMNS;

/// A character, or `None` for a further column of the wide character or tab before it.
type Cell = Option<char>;
const BLANK: Cell = Some(' ');

#[derive(Default)]
struct Row {
    cells: Vec<Cell>,
    /// Whether its line goes on in the next row.
    wraps: bool,
}

pub struct Screen {
    pub text: Text,
    /// Never empty, and `row` is always one of them.
    rows: VecDeque<Row>,
    row: usize,
    column: usize,
    saved: (usize, usize),
    /// The blanks that codes may still make.
    credit: usize,
}

impl Default for Screen {
    fn default() -> Self {
        let rows = VecDeque::from([Row::default()]);
        Self { text: Text::default(), rows, row: 0, column: 0, saved: (0, 0), credit: COLUMNS }
    }
}

impl Screen {
    pub fn earn(&mut self, bytes: usize) {
        self.credit = MAX_CREDIT.min(self.credit + bytes * BLANKS_PER_BYTE);
    }

    fn afford(&mut self, blanks: usize) -> bool {
        let Some(left) = self.credit.checked_sub(blanks) else { return false };
        self.credit = left;
        true
    }

    pub fn finish(&mut self) {
        // The text ends in the cursor's row, or in the first empty row after all that was written.
        let written = self.rows.iter().rposition(|row| !row.cells.is_empty());
        self.rows.truncate(self.row.max(written.map_or(0, |last| last + 1)) + 1);
        // No line break follows the last row.
        if let Some(last) = self.rows.back_mut() {
            last.wraps = true;
        }
        while !self.rows.is_empty() {
            self.scroll();
        }
        self.clear();
    }

    fn scroll(&mut self) {
        let Some(row) = self.rows.pop_front() else { return };
        let line: String = row.cells.into_iter().flatten().collect();
        self.text.shown.extend_from_slice(line.as_bytes());
        if !row.wraps {
            self.text.shown.push(b'\n');
        }
    }

    fn clear(&mut self) {
        self.rows.clear();
        self.rows.push_back(Row::default());
        (self.row, self.column) = (0, 0);
    }

    fn new_line(&mut self) {
        (self.row, self.column) = (self.row + 1, 0);
        if self.row == self.rows.len() {
            self.rows.push_back(Row::default());
        }
        if self.rows.len() > ROWS {
            self.scroll();
            self.row -= 1;
            self.saved.0 = self.saved.0.saturating_sub(1);
        }
    }

    fn move_to(&mut self, row: usize, column: usize) {
        let row = row.min(ROWS - 1);
        if row >= self.rows.len() && self.afford(row + 1 - self.rows.len()) {
            self.rows.resize_with(row + 1, Row::default);
        }
        (self.row, self.column) = (row.min(self.rows.len() - 1), column.min(COLUMNS - 1));
    }

    fn put(&mut self, character: char, width: usize) {
        if self.column + width > COLUMNS {
            self.rows[self.row].wraps = true;
            self.new_line();
        }
        let length = self.rows[self.row].cells.len();
        if self.column > length && !self.afford(self.column - length) {
            self.column = length + 1;
        }
        let (start, end) = (self.column, self.column + width);
        let row = &mut self.rows[self.row];
        row.split_at(start);
        row.split_at(end);
        if row.cells.len() < end {
            row.cells.resize(end, BLANK);
        }
        row.cells[start] = Some(character);
        row.cells[start + 1..end].fill(None);
        self.column = end;
    }

    /// A tab passes over what is there, and is kept as a tab only at the end of a row.
    fn tab(&mut self) {
        let width = TAB_STOP - self.column % TAB_STOP;
        if self.column < self.rows[self.row].cells.len() {
            self.column += width;
        } else {
            self.put('\t', width);
        }
    }

    fn erase_in_row(&mut self, mode: usize) {
        let (column, length) = (self.column, self.rows[self.row].cells.len());
        let blanks_only_start = mode == 1 && column + 1 < length && self.afford(column + 1);
        let row = &mut self.rows[self.row];
        if blanks_only_start {
            row.split_at(column + 1);
            row.cells[..=column].fill(BLANK);
        } else if mode == 0 {
            row.split_at(column);
            row.cells.truncate(column);
        } else {
            row.cells.clear();
        }
    }

    /// Takes `count` characters out at the cursor. With `close_up`, the rest of the row moves left.
    fn erase_characters(&mut self, count: usize, close_up: bool) {
        let length = self.rows[self.row].cells.len();
        let (start, end) = (self.column.min(length), (self.column + count).min(length));
        let leaves_blanks = !close_up && end < length && self.afford(end - start);
        let row = &mut self.rows[self.row];
        row.split_at(start);
        row.split_at(end);
        if leaves_blanks {
            row.cells[start..end].fill(BLANK);
        } else {
            row.cells.drain(start..end);
        }
    }

    fn delete_rows(&mut self, count: usize) {
        self.rows.drain(self.row..self.rows.len().min(self.row + count));
        if self.row == self.rows.len() {
            self.rows.push_back(Row::default());
        }
        self.column = 0;
    }

    fn erase_in_screen(&mut self, mode: usize) {
        if mode == 0 {
            self.rows.truncate(self.row + 1);
        } else if mode > 2 {
            return;
        } else {
            // The rows that were above would only be empty lines at the top.
            self.rows.drain(..self.row);
            self.row = 0;
            if mode == 2 {
                self.rows.truncate(1);
            }
        }
        self.erase_in_row(mode);
    }
}

impl Row {
    /// Turns a wide character or a tab that lies across the start of `column` into blanks.
    fn split_at(&mut self, column: usize) {
        if self.cells.get(column) != Some(&None) {
            return;
        }
        let start = self.cells[..column].iter().rposition(Option::is_some).unwrap_or(0);
        let rest = self.cells[column..].iter().take_while(|cell| cell.is_none()).count();
        self.cells[start..column + rest].fill(BLANK);
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, character: char) {
        self.text.printed.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        self.put(character, character.width().unwrap_or(1).clamp(1, 2));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                self.text.printed.push(byte);
                self.rows[self.row].wraps = false;
                self.new_line();
            }
            b'\t' => {
                self.text.printed.push(byte);
                self.tab();
            }
            b'\r' => self.column = 0,
            0x08 => self.column = self.column.saturating_sub(1),
            _ if is_code(byte) => {}
            _ => self.print(byte.into()),
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], ignore: bool, action: char) {
        if ignore || !intermediates.is_empty() {
            return;
        }
        let mut numbers = params.iter().map(|param| usize::from(param.first().copied().unwrap_or(0)));
        let (first, second) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let (row, column, count) = (self.row, self.column, first.max(1));
        match action {
            'A' => self.move_to(row.saturating_sub(count), column),
            'B' => self.move_to(row + count, column),
            'C' => self.move_to(row, column + count),
            'D' => self.move_to(row, column.saturating_sub(count)),
            'E' => self.move_to(row + count, 0),
            'F' => self.move_to(row.saturating_sub(count), 0),
            'G' => self.move_to(row, count - 1),
            'H' | 'f' => self.move_to(count - 1, second.saturating_sub(1)),
            'J' => self.erase_in_screen(first),
            'K' if first <= 2 => self.erase_in_row(first),
            'M' => self.delete_rows(count),
            'P' => self.erase_characters(count, true),
            'X' => self.erase_characters(count, false),
            'd' => self.move_to(count - 1, column),
            's' => self.saved = (row, column),
            'u' => self.move_to(self.saved.0, self.saved.1),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _ignore: bool, byte: u8) {
        match (intermediates, byte) {
            ([], b'7') => self.saved = (self.row, self.column),
            ([], b'8') => self.move_to(self.saved.0, self.saved.1),
            ([], b'M') => self.move_to(self.row.saturating_sub(1), self.column),
            ([], b'c') => self.clear(),
            _ => {}
        }
    }
}

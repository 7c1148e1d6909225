//! Splits a shell line into commands and words, well enough to find the files that it names.
//!
//! Nothing is expanded or run. Where the shell would put in text, the word holds [`UNKNOWN`].

/// Stands for a variable, or for a command's output. No config value holds this byte.
pub const UNKNOWN: u8 = 0;

#[derive(Clone, Debug, Default)]
pub struct Word {
    pub text: Vec<u8>,
    /// It has a wildcard outside quotes.
    pub is_pattern: bool,
}

#[derive(Default)]
struct Level {
    words: Vec<Word>,
    word: Option<Word>,
    quote: Option<u8>,
    /// The next word is a file that is only written.
    is_output: bool,
    /// The byte that ends this substitution or subshell.
    closer: Option<u8>,
}

impl Level {
    fn push(&mut self, byte: u8) {
        self.word.get_or_insert_default().text.push(byte);
    }

    fn end_word(&mut self) {
        if let Some(word) = self.word.take()
            && !std::mem::take(&mut self.is_output)
        {
            self.words.push(word);
        }
    }

    fn end_command(&mut self) -> Vec<Word> {
        self.end_word();
        self.is_output = false;
        std::mem::take(&mut self.words)
    }
}

/// Every simple command, those inside substitutions too.
pub fn commands(line: &[u8]) -> Vec<Vec<Word>> {
    let (mut commands, mut outer, mut level) = (Vec::new(), Vec::new(), Level::default());
    let mut bytes = line.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let mut opens = None;
        match (byte, level.quote) {
            (_, Some(quote)) if byte == quote => level.quote = None,
            (_, Some(b'\'')) => level.push(byte),
            (b'\\', Some(_)) if bytes.peek().is_some_and(|next| !b"$`\"\\\n".contains(next)) => {
                level.push(byte)
            }
            (b'\\', _) => {
                if let Some(escaped) = bytes.next().filter(|&escaped| escaped != b'\n') {
                    level.push(escaped);
                }
            }
            (_, None) if level.closer == Some(byte) => {
                commands.push(level.end_command());
                level = outer.pop().unwrap_or_default();
            }
            (b'`', _) => {
                level.push(UNKNOWN);
                opens = Some(b'`');
            }
            (b'$', _) => {
                level.push(UNKNOWN);
                match bytes.next_if(|next| b"({@*#?$!".contains(next)) {
                    Some(b'(') => opens = Some(b')'),
                    Some(b'{') => {
                        // In `${NAME:-default}`, the default may be a file.
                        let inner: Vec<u8> = bytes.by_ref().take_while(|&next| next != b'}').collect();
                        let default = inner.splitn(2, |next| b"-=".contains(next)).nth(1);
                        commands.extend(
                            default.map(|text| vec![Word { text: text.to_vec(), is_pattern: false }]),
                        );
                    }
                    Some(_) => {}
                    None => {
                        while bytes.next_if(|next| next.is_ascii_alphanumeric() || *next == b'_').is_some() {}
                    }
                }
            }
            (_, Some(_)) => level.push(byte),
            (b'\'' | b'"', None) => {
                level.word.get_or_insert_default();
                level.quote = Some(byte);
            }
            (b'(', None) => {
                commands.push(level.end_command());
                opens = Some(b')');
            }
            (b';' | b'&' | b'|' | b'\n' | b')', None) => commands.push(level.end_command()),
            (b' ' | b'\t' | b'<', None) => level.end_word(),
            (b'>', None) => {
                level.end_word();
                level.is_output = true;
                bytes.next_if_eq(&b'&');
            }
            (_, None) => {
                level.push(byte);
                level.word.get_or_insert_default().is_pattern |= b"*?[".contains(&byte);
            }
        }
        if opens.is_some() {
            outer.push(std::mem::replace(&mut level, Level { closer: opens, ..Level::default() }));
        }
    }
    outer.push(level);
    commands.extend(outer.iter_mut().map(Level::end_command));
    commands.retain(|words| !words.is_empty());
    commands
}

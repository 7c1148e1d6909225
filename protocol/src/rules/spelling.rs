//! Between a path and the pattern that matches it alone. A character in square brackets stands for itself.

/// What has to stand in square brackets to be taken as itself.
const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// `text`, with each of `characters` in square brackets.
pub fn escape(text: &str, characters: &[char]) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if characters.contains(&character) {
            escaped.extend(['[', character, ']']);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The pattern that matches this path and no other, and that the rules accept.
pub fn literal(path: &str) -> String {
    let mut pattern = escape(path, &SPECIAL);
    if let Some(rest) = pattern.strip_prefix('!') {
        // `[!]` would start a negated set.
        pattern = format!("{{!}}{rest}");
    } else if let Some(rest) = pattern.strip_prefix(' ') {
        pattern = format!("[ ]{rest}");
    }
    if let Some(rest) = pattern.strip_suffix(' ') {
        pattern = format!("{rest}[ ]");
    }
    pattern
}

/// The one path that `pattern` names, unless it has a wildcard. It reverses [`literal`].
pub fn literal_path(pattern: &str) -> Option<String> {
    let characters: Vec<char> = pattern.chars().collect();
    let (mut path, mut rest) = (String::new(), characters.as_slice());
    loop {
        rest = match rest {
            [] => return Some(path),
            ['[', character, ']', after @ ..] if SPECIAL.contains(character) || *character == ' ' => {
                path.push(*character);
                after
            }
            ['{', '!', '}', after @ ..] => {
                path.push('!');
                after
            }
            ['*' | '?' | '[' | '{', ..] => return None,
            [character, after @ ..] => {
                path.push(*character);
                after
            }
        };
    }
}

/// The path with which a pattern starts, up to the first name with a wildcard.
pub fn fixed_start(pattern: &str) -> String {
    pattern.split('/').map_while(literal_path).collect::<Vec<_>>().join("/")
}

/// What a pattern was meant to be, if its backslashes are escapes, as in a shell or a `.gitignore`.
pub(super) fn without_backslashes(pattern: &str) -> String {
    let (mut meant, mut characters) = (String::new(), pattern.chars().peekable());
    while let Some(character) = characters.next() {
        if character != '\\' {
            meant.push(character);
        } else if let Some(escaped) = characters.next_if(|next| !next.is_alphanumeric() && *next != '.') {
            meant += &escape(&escaped.to_string(), &SPECIAL);
        } else {
            meant.push('/');
        }
    }
    meant
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::glob;

    #[test]
    fn a_literal_matches_its_path_alone_and_reads_back() {
        let paths =
            ["a/[id]/b", "[[...slug]]", "[user-id]", "{{x}}", "a?*", "a\\b", "!a", " a ", "[*]", "{!}"];
        for path in paths {
            let pattern = literal(path);
            let matcher = glob(&pattern).unwrap().compile_matcher();
            assert_eq!(paths.iter().filter(|other| matcher.is_match(other)).collect::<Vec<_>>(), [&path]);
            assert_eq!(literal_path(&pattern).as_deref(), Some(path));
        }
    }

    #[test]
    fn the_fixed_start_goes_through_escapes_and_stops_at_wildcards() {
        assert_eq!(fixed_start("app/[[]id[]]/*.ts"), "app/[id]");
        assert_eq!(fixed_start("app/[id]/a"), "app");
        assert_eq!(fixed_start("app/[.][.]/a"), "app");
    }
}

use super::*;

fn in_chunks(output: &[u8], size: usize) -> String {
    let mut terminal = Terminal::default();
    output.chunks(size).for_each(|chunk| terminal.push(chunk));
    terminal.finish();
    String::from_utf8(terminal.take_text().shown).unwrap()
}

#[test]
fn codes_move_and_erase_as_in_a_terminal_however_the_output_is_split() {
    for (output, shown) in [
        ("10%\r100%\n", "100%\n"),
        ("waiting\rok", "okiting"),
        ("waiting\r\x1b[Kok", "ok"),
        ("waiting\x1b[2K\x1b[Gok\r", "ok"),
        ("abcd\x1b[2G\x1b[1K", "  cd"),
        ("abcd\r\x1b[2X\n日本語\r\x1b[2P", "  cd\n本語"),
        ("top\nbar\nend\n\x1b[2A\x1b[M\x1b[1dT", "Top\nend\n"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("-\x08\\\x08|\x08N\x08Né\x07", "Né"),
        ("\x1b[1;31méa€\x1b(B\x1b[m\x0f\x1b[?25l", "éa€"),
        ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b]0;title\x07", "link"),
        ("\x1b]0;never ended\nerror\n", "\nerror\n"),
        ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "top\na 2\nb 2\n"),
        ("top\na\nb\n\x1b[1A\x1b[2K\x1b[1A\x1b[2Kdone\n", "top\ndone\n"),
        ("top\na\nb\n\x1b[2F\x1b[Jdone", "top\ndone"),
        ("a\nb\n\x1b[9Ac", "c\nb\n"),
        ("old\nold\n\x1b[2J\x1b[Hnew\n", "new\n"),
        ("a \x1b7wait\x1b8done\x1b[3Cb", "a done   b"),
        ("日本語\rab", "ab本語"),
        ("日本\ra", "a 本"),
        ("a\tb\0c\x1b[m", "a\tb\0c"),
        ("abcdefghij\r\tX", "abcdefghXj"),
    ] {
        for size in [1, 2, 3, 1000] {
            assert_eq!(in_chunks(output.as_bytes(), size), shown, "{output:?} by {size}");
        }
    }
    assert_eq!(in_chunks(b"\x1b[ma\xffb\xe2\x82", 1), "a\u{fffd}b\u{fffd}");
}

#[test]
fn long_lines_and_many_lines_come_through_whole_before_and_after_the_first_code() {
    let text = format!("{}\n{}", "é\t日".repeat(20_000), "line é\n".repeat(20_000));
    let output = format!("{text}wait\n\x1b[Adone\n{text}");
    assert!(in_chunks(output.as_bytes(), 16 << 10) == format!("{text}done\n{text}"));
}

#[test]
fn no_output_makes_much_more_text_than_its_own_length() {
    let codes = "\x1b[65535C \x1b[65535B \x1b[4000G \x1b[1K \x1b[1J \x1b[2J \x1b[H \x1b[99A \x1b7 \x1b8 \x1b] \
                 \x1bc \x1b[K \x1b[3M \x1b[3P \x1b[9X \n \r \t \x08 x 日";
    let codes: Vec<&str> = codes.split(' ').collect();
    let mut seed = 1u32;
    let mut any = || {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        codes[(seed >> 16) as usize % codes.len()]
    };
    let random: String = (0..50_000).map(|_| any()).collect();
    for output in [random, "\x1b[4000Cx\n".repeat(5000), "\x1b[999Bx\x1b[4090G\t\t".repeat(5000)] {
        assert!(in_chunks(output.as_bytes(), 4096).len() < 10 * output.len());
    }
}

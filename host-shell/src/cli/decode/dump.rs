//! Finding the bytes in a dump as people paste it: among log prefixes, timestamps, quoting and
//! offsets, in bytes, words or one run of digits. Digits are taken in memory order.

/// Bytes that belong together.
#[derive(Debug, PartialEq, Eq)]
pub struct Dump {
    /// The line where it starts.
    pub line: u64,
    /// Whole records, or what is wrong.
    pub bytes: Result<Vec<u8>, String>,
}

/// The hex on one line.
#[derive(Clone, Debug)]
struct Row {
    offset: Option<u64>,
    bytes: Vec<u8>,
    /// The digits in each group.
    width: usize,
    /// Whether the line has nothing else but quoting.
    bare: bool,
}

fn digits(token: &str) -> Option<&str> {
    let digits = token.strip_prefix("0x").or(token.strip_prefix("0X")).unwrap_or(token);
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digits)
}

/// The line without the column of characters that some tools put after the hex.
fn without_characters(line: &str) -> &str {
    let after_hex = |(at, _): &(usize, &str)| {
        let mut before = line[..*at].split_whitespace().rev();
        (0..2).all(|_| before.next().and_then(digits).is_some())
    };
    line.match_indices('|').find(after_hex).map_or(line, |(at, _)| &line[..at])
}

/// The longest run of equally wide groups of digits.
fn row(line: &str) -> Option<Row> {
    let separator = |c: char| c.is_whitespace() || ",;\"'`".contains(c);
    let tokens: Vec<&str> =
        without_characters(line).split(separator).filter(|token| !token.is_empty()).collect();
    let tokens: Vec<&str> = tokens.iter().map(|token| token.trim_start_matches('>')).collect();
    let width = |token: &str| digits(token).map(str::len);
    let mut start = 0;
    let runs = tokens.chunk_by(|a, b| width(a) == width(b)).filter_map(|run| {
        start += run.len();
        Some((start - run.len(), run, width(run[0]).filter(|width| width % 2 == 0)?))
    });
    let (start, run, width) = runs.max_by_key(|(_, run, width)| run.len() * width)?;
    let before = start.checked_sub(1).map(|at| tokens[at]);
    // An offset ends in a colon, or is a longer group ahead of shorter ones.
    let offset = before.and_then(|token| match token.strip_suffix(':') {
        Some(offset) => digits(offset.trim_matches(['[', ']'])),
        None => digits(token).filter(|offset| offset.len() > width && offset.len() >= 4),
    });
    let others = tokens[..start].iter().chain(&tokens[start + run.len()..]);
    Some(Row {
        offset: offset.and_then(|offset| u64::from_str_radix(offset, 16).ok()),
        bytes: hex::decode(run.iter().filter_map(|token| digits(token)).collect::<String>())
            .ok()?,
        width,
        bare: others.filter(|token| token.contains(char::is_alphanumeric)).count()
            == usize::from(offset.is_some()),
    })
}

/// A dump that may still go on.
struct Open {
    line: u64,
    bytes: Vec<u8>,
    last: Row,
    first_offset: Option<u64>,
    rows: usize,
    /// Whether there have been blank lines between its rows.
    spaced: bool,
    flaw: Option<String>,
}

impl Open {
    fn next_offset(&self) -> Option<u64> {
        Some(self.first_offset?.wrapping_add(self.bytes.len() as u64))
    }
}

/// What has come since the last row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    None,
    Blank,
    Text,
    /// The star with which `hexdump` and `od` stand for repeats of the last row.
    Repeat,
}

/// The most bytes that a star may stand for.
const MAX_REPEAT: u64 = 64 << 20;

/// Takes a text line by line, and gives its dumps.
pub struct Reader {
    record: usize,
    open: Option<Open>,
    gap: Gap,
}

impl Reader {
    /// For records of `record` bytes.
    pub fn new(record: usize) -> Self {
        Self { record, open: None, gap: Gap::None }
    }

    /// Whether `row` is data, as opposed to a number or a word like "be" in a message.
    fn is_data(&self, row: &Row) -> bool {
        let follows = self.gap == Gap::None
            && self.open.as_ref().is_some_and(|open| open.last.width == row.width);
        let groups = 2 * row.bytes.len() / row.width;
        row.bare
            || row.bytes.len() >= 16
            || groups >= 2 && (follows || row.bytes.len() >= 8 && row.width <= 8)
    }

    /// Takes an offset that is written like the words after it off the front of `row`.
    fn split_offset(&self, row: &mut Row) {
        let size = row.width / 2;
        let rest = row.bytes.len() - size;
        let number =
            row.bytes[..size].iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
        let expected = self.open.as_ref().and_then(Open::next_offset);
        let starts = number == 0 && rest >= 16 && rest.is_power_of_two();
        let skips = self.gap == Gap::Repeat && expected.is_some();
        let continues = expected == Some(number) && rest.is_multiple_of(16);
        if row.offset.is_none() && size <= 8 && (starts || skips || continues) {
            row.offset = Some(number);
            row.bytes.drain(..size);
        }
    }

    fn continues(&self, open: &Open, row: &Row) -> bool {
        match (open.next_offset(), row.offset) {
            // The same number before every row is no offset, but a part of the log's prefix.
            (Some(next), Some(offset)) if Some(offset) != open.last.offset || offset == 0 => {
                offset == next
            }
            _ => self.gap == Gap::None || self.gap == Gap::Blank && (open.spaced || open.rows == 1),
        }
    }

    /// Returns a dump if this line shows that one has ended.
    pub fn push(&mut self, number: u64, line: &str) -> Option<Dump> {
        let Some(mut row) = row(line).filter(|row| self.is_data(row)) else {
            let gap = match line.trim_matches(|c: char| c.is_whitespace() || c == '>') {
                "" => Gap::Blank,
                "*" => Gap::Repeat,
                _ => Gap::Text,
            };
            self.gap = self.gap.max(gap);
            return None;
        };
        self.split_offset(&mut row);
        if let (Gap::Repeat, Some(open), Some(offset)) = (self.gap, &mut self.open, row.offset) {
            let missing = open.next_offset().map_or(0, |next| offset.saturating_sub(next));
            open.bytes
                .extend(open.last.bytes.iter().cycle().take(missing.min(MAX_REPEAT) as usize));
        }
        let goes_on = self.open.as_ref().is_some_and(|open| self.continues(open, &row));
        let ended = if goes_on { None } else { self.finish() };
        let (record, gap) = (self.record, std::mem::replace(&mut self.gap, Gap::None));
        let open = self.open.get_or_insert_with(|| {
            let (first_offset, last) = (row.offset, row.clone());
            Open {
                line: number,
                bytes: Vec::new(),
                last,
                first_offset,
                rows: 0,
                spaced: false,
                flaw: None,
            }
        });
        let (len, room) = (row.bytes.len(), record - open.bytes.len() % record);
        let wrapped = row.bare && row.width == 2 * len && len < 32 && len > 16;
        if len > room
            && (room != record || !len.is_multiple_of(record))
            && row.offset.is_none()
            && !wrapped
        {
            open.flaw.get_or_insert(format!(
                "line {number} has {len} bytes, which do not fit records of {record}"
            ));
        }
        if open.rows == 1
            && open.first_offset != row.offset
            && open
                .first_offset
                .is_some_and(|first| first % 16 == 0 && first < 4096 && first % record as u64 != 0)
        {
            open.flaw
                .get_or_insert("its start is missing: the first offset is within a record".into());
        }
        open.spaced |= goes_on && gap == Gap::Blank;
        open.bytes.extend(&row.bytes);
        open.rows += 1;
        open.last = row;
        ended
    }

    /// Ends the dump that is open.
    pub fn finish(&mut self) -> Option<Dump> {
        let Open { line, bytes, flaw, .. } = self.open.take()?;
        let (len, record) = (bytes.len(), self.record);
        let cut = (!len.is_multiple_of(record)).then(|| {
            format!("it has {len} bytes, and a record has {record}: it is cut off, or of another NIC or kind")
        });
        Some(Dump { line, bytes: cut.or(flaw).map_or(Ok(bytes), Err) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<Result<Vec<u8>, String>> {
        let mut reader = Reader::new(32);
        let mut dumps: Vec<_> = (1..)
            .zip(text.lines())
            .filter_map(|(number, line)| reader.push(number, line))
            .collect();
        dumps.extend(reader.finish());
        dumps.into_iter().map(|dump| dump.bytes).collect()
    }

    const WORDS: [&str; 2] =
        ["00010203 04050607 08090a0b 0c0d0e0f", "10111213 14151617 18191A1B 1C1D1E1F"];
    const BYTES: [&str; 2] = [
        "00 01 02 03 04 05 06 07  08 09 0a 0b 0c 0d 0e 0f",
        "10 11 12 13 14 15 16 17  18 19 1a 1b 1c 1d 1e 1f",
    ];

    #[test]
    fn every_dress_gives_the_same_bytes() {
        let ([a, b], [c, d]) = (WORDS, BYTES);
        for text in [
            format!("{a}\n{b}"),
            format!("{a}{b}").replace(' ', ""),
            format!("got an error on qp 12, see be ad\n> > [ 12.5] {a}\n> > [ 12.6] {b}\nthanks"),
            format!("Dec 25 10:00:01 node7 app[4242]: {a}\nDec 25 10:00:01 node7 app[4242]: {b}"),
            format!("worker 4242: {a}\nworker 4242: {b}"),
            format!("web-1 | {a}\n\nweb-1 | {b}"),
            format!("00000000 {a}\n00000010 {b}"),
            format!(
                "cqe: 00000000: {c} | ab cd ef......\nanother driver speaks\ncqe: 00000010: {d} | ......"
            ),
            format!(
                "00000000  {c}  |................|\n00000010  {d}  |................|\n00000020"
            ),
            format!("0x{}\n0x{}", a.replace(' ', ", 0x"), b.replace(' ', ", 0x")),
        ] {
            assert_eq!(read(&text), [Ok((0..32).collect())], "{text}");
        }
    }

    #[test]
    fn a_star_stands_for_repeats() {
        let bytes = [0..16, 0..16].into_iter().flatten().collect();
        assert_eq!(read(&format!("00000000  {}\n*\n00000020", BYTES[0])), [Ok(bytes)]);
    }

    #[test]
    fn halves_of_different_dumps_are_not_joined() {
        let [a, b] = WORDS;
        for text in [
            format!("error:\n{a}\nerror:\n{b}"),
            format!("0000: {a}\n0000: {b}"),
            format!("0010: {a}\n0020: {b}"),
            format!("{a} 20212223\n{b} 20212223\n{a} 20212223 24252627"),
        ] {
            let dumps = read(&text);
            assert!(!dumps.is_empty() && dumps.iter().all(Result::is_err), "{text}");
        }
    }
}

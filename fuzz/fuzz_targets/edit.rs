//! A line of `tidesync edit` is applied whole or leaves no trace, and its changes say what it did.

#![no_main]

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use serde_json::{Value as Json, json};
use tidesync_doc::{DEPTH_MAX, Document, Effort, History, JsonPatch, TextUnit, Value};
use tidesync_fuzz::run;

/// Small, so that a few copies reach it.
const EDIT_BYTES_MAX: usize = 2048;

#[derive(Debug, Arbitrary)]
enum Line<'a> {
    Raw(&'a str),
    Patch(Vec<Operation<'a>>),
}

#[derive(Debug, Arbitrary)]
enum Operation<'a> {
    Add(Path<'a>, Data<'a>),
    Remove(Path<'a>),
    Replace(Path<'a>, Data<'a>),
    Move(Path<'a>, Path<'a>),
    Copy(Path<'a>, Path<'a>),
    Test(Path<'a>, Data<'a>),
    Splice(Path<'a>, Number, Number, &'a str),
    Increment(Path<'a>, i64),
}

#[derive(Debug, Arbitrary)]
enum Path<'a> {
    Root,
    Top(Token),
    Nested(Vec<Token>),
    Deep(u8),
    Raw(&'a str),
}

/// Few, so that operations meet.
#[derive(Debug, Arbitrary)]
enum Token {
    A,
    B,
    End,
    Index(Number),
}

#[derive(Debug, Arbitrary)]
enum Number {
    Small(u8),
    Large(u8),
}

#[derive(Debug, Arbitrary)]
enum Data<'a> {
    Null,
    Int(i64),
    Uint(u64),
    Float(f64),
    Str(&'a str),
    List(Option<Box<Self>>, Option<Box<Self>>),
    Map(Option<(Token, Box<Self>)>),
}

impl Number {
    fn get(&self) -> u64 {
        match *self {
            Self::Small(number) => u64::from(number % 4),
            Self::Large(shift) => u64::MAX >> (shift % 64),
        }
    }
}

impl Token {
    fn text(&self) -> String {
        match self {
            Self::A => "a".into(),
            Self::B => "b".into(),
            Self::End => "-".into(),
            Self::Index(index) => index.get().to_string(),
        }
    }
}

impl Path<'_> {
    fn text(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Top(token) => tidesync_doc::pointer([token.text()]),
            Self::Nested(tokens) => tidesync_doc::pointer(tokens.iter().map(Token::text)),
            Self::Deep(less) => "/a".repeat(DEPTH_MAX + 1 - usize::from(less % 4)),
            Self::Raw(path) => (*path).into(),
        }
    }
}

impl Data<'_> {
    fn json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Int(number) => json!(number),
            Self::Uint(number) => json!(number),
            Self::Float(number) => json!(number),
            Self::Str(text) => json!(text),
            Self::List(a, b) => a.iter().chain(b).map(|item| item.json()).collect(),
            Self::Map(entry) => entry.iter().map(|(k, v)| (k.text(), v.json())).collect(),
        }
    }
}

impl Operation<'_> {
    fn json(&self) -> Json {
        let (op, path, mut fields) = match self {
            Self::Add(path, data) => ("add", path, json!({"value": data.json()})),
            Self::Remove(path) => ("remove", path, json!({})),
            Self::Replace(path, data) => ("replace", path, json!({"value": data.json()})),
            Self::Move(from, path) => ("move", path, json!({"from": from.text()})),
            Self::Copy(from, path) => ("copy", path, json!({"from": from.text()})),
            Self::Test(path, data) => ("test", path, json!({"value": data.json()})),
            Self::Splice(path, pos, del, text) => {
                let fields = json!({"pos": pos.get(), "del": del.get(), "text": text});
                ("splice", path, fields)
            }
            Self::Increment(path, amount) => ("increment", path, json!({"value": amount})),
        };
        (fields["op"], fields["path"]) = (op.into(), path.text().into());
        fields
    }
}

impl Line<'_> {
    fn text(&self) -> String {
        match self {
            Self::Raw(line) => (*line).into(),
            Self::Patch(all) => Json::from_iter(all.iter().map(Operation::json)).to_string(),
        }
    }
}

fn load(history: &History, unit: TextUnit, actor: usize) -> Document {
    let mut document = Document::new(unit);
    (document.load(history, (actor as u128).to_le_bytes())).expect("its own changes load");
    document.gather_patches(true);
    document
}

fn state(document: &Document) -> (Option<Value>, impl PartialEq + std::fmt::Debug + use<>) {
    let view = document.view().expect("it is loaded");
    (view.get("").expect("it can be read"), view.heads())
}

fn check(unit: TextUnit, lines: &[Line<'_>]) {
    let mut history = History::default();
    let (mut reader, mut writer) = (load(&history, unit, 1), load(&history, unit, 2));
    for (number, line) in lines.iter().enumerate() {
        let Ok(patch) = line.text().parse::<JsonPatch>() else {
            continue;
        };
        let edited = writer.edit(EDIT_BYTES_MAX, |d| d.apply(patch));
        let patches = writer.take_patches();
        match edited {
            Ok(((), batch)) => {
                assert_eq!(reader.apply(&[&batch], Effort::Full), Ok(true));
                history.tail.push(batch);
            }
            Err(_) => assert!(patches.is_empty()),
        }
        if writer.is_lost() {
            writer = load(&history, unit, 3 + number);
        }
        assert_eq!(state(&writer), state(&reader));
    }
    if history.tail.iter().any(|batch| !batch.is_empty()) {
        let loaded = writer.view().expect("it is loaded").automerge().clone();
        let saved = History::save_proved(loaded).expect("its own changes are valid");
        let snapshot = load(&History::of_snapshot(saved), unit, 0);
        assert_eq!(state(&snapshot), state(&reader));
    }
}

fuzz_target!(|input: (u8, Vec<Line<'_>>)| {
    let units = [TextUnit::CodePoint, TextUnit::Utf8, TextUnit::Utf16];
    run(|| check(units[usize::from(input.0) % units.len()], &input.1));
});

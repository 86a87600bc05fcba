//! Files as spreadsheets, editors and `cat` leave them.

use crate::common::{Scratch, Table, around};

fn sample() -> Table {
    Table::new()
        .block(1024, &[("label", "naïve, \"quoted\"; text")], &around(104.125))
        .block(64, &[("label", "naïve, \"quoted\"; text")], &around(1412.5))
        .case(&[("reuse", "unguarded"), ("lag_us", "2500.5"), ("verified", "fail")], &[7.0])
}

fn edited(edit: impl Fn(usize, &mut Vec<String>)) -> Table {
    let mut table = sample();
    table.rows.iter_mut().enumerate().for_each(|(index, row)| edit(index, row));
    table
}

fn with_decimal_commas() -> Table {
    edited(|_, row| row[19..22].iter_mut().for_each(|cell| *cell = cell.replace('.', ",")))
}

/// The page and the summary.
fn report_on(scratch: &Scratch, contents: &[u8]) -> [String; 2] {
    scratch.write("in.csv", contents);
    scratch.run("report in.csv --out out").exits(0);
    [scratch.read("out/report.html"), scratch.read("out/summary.csv")]
}

#[test]
fn a_spreadsheet_changes_nothing() {
    let plain = sample().csv();
    let (mut first, mut second) = (sample(), with_decimal_commas());
    first.rows.truncate(3);
    second.rows.drain(1..3);
    let texts = [
        ("byte-order mark and CRLF", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
        ("CR", plain.replace('\n', "\r")),
        ("no last line break", plain.trim_end().into()),
        ("tabs", sample().delimited(b'\t')),
        ("semicolons and decimal commas", format!("sep=;\n{}", with_decimal_commas().delimited(b';'))),
        ("quoted decimal commas", with_decimal_commas().csv()),
        ("thousands", plain.replace("4096", "\"4,096\"").replace("1412.5", "\"1,412.5\"")),
        ("whole numbers as decimals", plain.replace(",4096,4096,1,", ",4096.0,4.096E+03,1.00,")),
        ("a driver taken for a number", plain.replace("580.1", "\"580,10\"")),
        ("padding with NUL", plain.replacen("node1", "node1\0", 1)),
        ("reordered columns", edited(|_, row| row.reverse()).csv()),
        ("an extra column", edited(|index, row| row.insert(0, format!("note {index}"))).csv()),
        (
            "header case",
            edited(|index, row| {
                row.iter_mut().filter(|_| index == 0).for_each(|name| name.make_ascii_uppercase())
            })
            .csv(),
        ),
        ("blank rows", plain.replace('\n', &format!("\n\n{}\n", ",".repeat(23)))),
        (
            "a title and a footnote",
            format!("Benchmark results, May\n\n{plain}Measured on the test cluster\n"),
        ),
        ("cat", format!("{}\u{feff}Part two\n{}", first.csv(), second.delimited(b';'))),
        ("the same file twice", plain.repeat(2)),
    ];
    let utf_16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scratch = Scratch::new();
    let expected = report_on(&scratch, plain.as_bytes());
    assert!(expected[1].contains(",1412.5,"));
    for (change, bytes) in
        texts.map(|(change, text)| (change, text.into_bytes())).into_iter().chain([("UTF-16", utf_16)])
    {
        assert!(report_on(&scratch, &bytes) == expected, "{change}");
    }
}

#[test]
fn a_file_in_another_encoding_is_named_with_the_remedy() {
    let scratch = Scratch::new();
    // In Windows-1252, 0xe9 is an e with an acute accent.
    scratch.write("in.csv", [b"R\xe9sultats\n", sample().csv().as_bytes()].concat());
    scratch.run("report in.csv --out out").exits(1).says("in.csv is not valid UTF-8 text; save it as UTF-8");
    scratch.write("plan.toml", b"# R\xe9sultats\n[[case]]\n");
    scratch
        .run("sweep plan.toml --out out")
        .exits(2)
        .says("plan.toml is not valid UTF-8 text; save it as UTF-8");
}

#[test]
fn the_header_may_change_to_that_of_pingpong() {
    let scratch = Scratch::new();
    let pingpong = "benchmark,transport,bytes,latency_p50_us,bandwidth_mb_s,verified\n\
                    pingpong,ipc,8,1.5,20,pass\npingpong,ipc,4194304,400,9000,pass\n";
    scratch.write("in.csv", format!("{0}{pingpong}{0}", sample().csv()));
    scratch.run("report in.csv --out out").exits(0).says("1.5 µs").says("9,000 MB/s");
    assert_eq!(scratch.rows("out/summary.csv").len(), 5);
}

#[test]
fn damage_is_reported_with_its_place() {
    let plain = sample().csv();
    let with = |column: usize, value: &str| {
        edited(|index, row| row[column] = if index == 2 { value.into() } else { row[column].clone() }).csv()
    };
    let (header, rows) = plain.split_once('\n').unwrap();
    let cases = [
        (with(20, "fast"), "in.csv, line 3, column 21 (avg_iter_us): \"fast\" is not a number"),
        (with(20, "NaN").replace('\n', "\r\n\r\n"), "line 5, column 21"),
        (format!("A title\n{plain}{}", with(20, "-1")), "line 12, column 21"),
        (with(20, ""), "line 3, column 21 (avg_iter_us): \"\" is not a time"),
        (with(8, "2.5"), "line 3, column 9 (ranks): \"2.5\" is not a whole number"),
        (with(22, "maybe"), "line 3, column 23 (verified)"),
        (plain[..plain.len() - 12].into(), "line 8, column 22 (floor_us): the row ends here"),
        (format!("{plain}1,jac\n{plain}"), "line 9, column 2 (benchmark): the row ends here"),
        (plain.replacen("104.125", "104,125", 1), "line 4, column 25: the row has more cells"),
        (format!("{}{plain}", plain.trim_end()), "line 8: a header starts in the middle of a row"),
        (format!("{rows}{header}\n"), "line 1: a row above the header"),
        (plain.replace("verified", "checked"), "no `verified` column"),
        (
            plain.replace("floor_us", "avg_iter_us"),
            "line 1, column 22 (avg_iter_us): the header has this name twice",
        ),
        (format!("{header}\n"), "no rows"),
        (String::new(), "in.csv holds no results"),
        ("PK\x03\x04".into(), "save it as CSV"),
    ];
    let scratch = Scratch::new();
    for (text, message) in cases {
        scratch.write("in.csv", text);
        scratch.run("report in.csv --out out").exits(1).says(message);
    }
    scratch.run("report absent.csv --out out").exits(1).says("cannot read absent.csv");
    assert!(!scratch.path("out").exists());
}

#[test]
fn a_changed_benchmark_is_reported_with_its_cell() {
    let scratch = Scratch::new();
    let pingpong = include_str!("../../data/released-6a09937/pingpong.csv");
    let changed = |word| pingpong.replacen(",pingpong,", &format!(",{word},"), 1);
    let stencil = edited(|index, row| row[1] = if index == 2 { "pingpong".into() } else { row[1].clone() });
    for (text, message) in [
        (changed("pingpang"), "in.csv, line 2, column 2 (benchmark): \"pingpang\" is not pingpong"),
        (changed(""), "in.csv, line 2, column 2 (benchmark): \"\" is not pingpong"),
        (stencil.csv(), "in.csv, line 3, column 2 (benchmark): \"pingpong\" is not a stencil"),
    ] {
        scratch.write("in.csv", text);
        for args in ["report in.csv --out out", "check in.csv", "compare in.csv in.csv"] {
            scratch.run(args).exits(1).says(message);
        }
    }
}

#[test]
fn random_damage_never_panics() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(4);
    for trial in 0..150 {
        let mut bytes = sample().csv().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = *random.choice(b"\",;\n\r.0-9e \xff\0").unwrap();
        }
        scratch.write("in.csv", &bytes);
        let outcome = scratch.run("report in.csv --out out");
        assert!(
            outcome.code == 0 || outcome.stderr.contains("error: in.csv"),
            "trial {trial}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn a_file_over_a_gigabyte_is_refused_unread() {
    let scratch = Scratch::new();
    std::fs::File::create(scratch.path("sparse.csv")).unwrap().set_len(1 << 40).unwrap();
    scratch.run("report sparse.csv --out out").exits(1).says("larger than 1 GB");
}

//! Users' own rules, against the model.

use test_support::halo_model::{At, Model};
use test_support::{Need, Row, need};

use super::{example, odd_rules};

fn the_wave_matches_the_model(device: &str, ranks: u32) {
    let model = Model { size: [21; 3], periodic: false, fields: 2, is_f32: true };
    let rule = |field: usize, at: At| {
        let value = |field, offset| at(field, offset) as f32;
        let weights = [-205.0 / 72.0, 1.6, -0.2, 8.0 / 315.0, -1.0 / 560.0];
        let mut sum = value(0, [0; 3]) * (3.0 * weights[0]) as f32;
        for r in 1..=4 {
            let pair = |[x, y, z]: [i64; 3]| value(0, [-x, -y, -z]) + value(0, [x, y, z]);
            sum += (pair([r, 0, 0]) + pair([0, r, 0]) + pair([0, 0, r])) * weights[r as usize] as f32;
        }
        let next = value(0, [0; 3]) * 2.0 - value(1, [0; 3]) + sum * (0.4f64 * 0.4) as f32;
        f64::from(if field == 0 { next } else { value(0, [0; 3]) })
    };
    let flags = format!("--side 21 --block 17,8,11 --iters 2 --reuse callback-double --device {device}");
    let row = example("wave", &flags).ranks(ranks).passes();
    assert_eq!(row.text("digest"), model.digest(&model.run(12, rule)));
    let columns = ["stencil", "radius", "corners", "fields", "precision"];
    assert_eq!(columns.map(|column| row.text(column)), ["wave 0.4", "4", "0", "2", "f32"]);
    // Four cuts, each with four layers both ways, of only one field.
    assert_eq!(row.number("halo_bytes"), f64::from(4 * 2 * 4 * 21 * 21 * 4));
}

fn odd_rules_match_the_model(device: &str, ranks: u32) {
    let check = |flags: &str, model: Model, rule: &dyn Fn(usize, At) -> f64| {
        let flags = format!("{flags} {} --block 10,7 --reuse callback --device {device}", model.flags());
        let row = odd_rules(&flags).ranks(ranks).passes();
        assert_eq!(row.text("digest"), model.digest(&model.run(5, rule)), "{flags}");
        row
    };
    let plain = Model { size: [37, 23, 1], periodic: true, fields: 1, is_f32: false };
    for model in [Model { fields: 3, ..plain }, Model { fields: 6, is_f32: true, periodic: false, ..plain }] {
        let r = |value| model.round(value);
        check("lopsided", model, &|field, at| {
            let first = field / 3 * 3;
            let (a, b, c) = (at(first, [-3, 0, 0]), at(first + 2, [1, 2, 0]), at(first + 1, [0; 3]));
            r(match field % 3 {
                0 => r(r(a * r(0.3)) + r(b * c)).abs().sqrt(),
                1 => (-a).max(r(b - r(0.7))) / r(r(c * c) + 1.5),
                _ => r(r(0.9) - at(first + 2, [-1, 1, 0])).min(a / r(1.1)),
            })
        });
    }
    // Each of the 16 blocks reads only from its right.
    let row = check("0,5,0,0", plain, &|field, at| at(field, [5, 0, 0]));
    assert_eq!(row.number("messages_checked"), f64::from(16 * 5));
    assert_eq!(check("0,0,0,0", plain, &|field, at| at(field, [0; 3])).number("halo_bytes"), 0.0);
    check("0,0,-1,0", plain, &|field, at| at(field, [0, -1, 0]));
    // Only the fused kernels have a dataflow form. With several fields the rule takes the general ones.
    let fused = if ranks == 1 { "limited --engine dataflow" } else { "limited" };
    for (flags, fields) in [(fused, 1), ("limited --exchange-every 2", 2)] {
        check(flags, Model { fields, periodic: false, ..plain }, &|field, at| {
            let at = |dx, dy| at(field, [dx, dy, 0]);
            let other = (-at(0, -1)).max(at(0, 1) - 0.7) / (at(0, 0) * at(0, 0) + 1.5);
            ((at(-1, 0) - at(1, 0)).abs().sqrt() * 0.6 + other).min(0.5)
        });
    }
    check("drift", Model { fields: 2, ..plain }, &|field, at| {
        at(field, [1, 0, 0]) * 0.6 + at(field, [0, -1, 0]) * 0.3 - at(field, [0; 3]) * 0.1
    });
}

#[test]
fn users_rules_match_the_model() {
    the_wave_matches_the_model("host", 1);
    odd_rules_match_the_model("host", 1);
}

#[test]
fn users_rules_match_the_model_on_three_ranks() {
    need!(Need::Mpi);
    odd_rules_match_the_model("host", 3);
}

#[test]
fn users_rules_match_the_model_on_cuda() {
    need!(Need::Cuda);
    the_wave_matches_the_model("cuda", 1);
    odd_rules_match_the_model("cuda", 1);
}

#[test]
fn a_rule_that_changes_what_it_reads_is_named_as_the_cause() {
    for fields in [1, 2] {
        let flags = format!("fickle --device host --fields {fields}");
        odd_rules(&flags).exits(1).says(&["every call must do the same"]);
    }
}

#[test]
fn what_a_rule_cannot_do_is_refused() {
    for (flags, phrase) in [
        ("1,0,0,0", "reads field 1, and its last is 0"),
        ("0,0,0,1", "has 2 dimensions, and reads the offset [0, 0, 1]"),
        ("0,-65,0,0", "from -64 to 64"),
        ("lopsided --fields 4", "a multiple of that, such as 3"),
        ("lopsided --radius 2", "the halo of lopsided is what that rule reads"),
        ("drift --precision f32", "write it as a Rule"),
    ] {
        odd_rules(flags).exits(2).says(&[phrase]);
    }
}

#[test]
fn a_job_in_which_no_halo_crosses_ranks_is_warned() {
    need!(Need::Mpi);
    let (remedy, slabs) = ("--block 19,23,64", "--block 37,23,16");
    for (flags, advice) in [
        ("planar --engine plain-mpi".into(), None),
        ("planar".into(), None),
        ("planar --engine plain-mpi --block 37,23,32".into(), Some(remedy)),
        (format!("planar --engine plain-mpi {remedy}"), None),
        (format!("planar {slabs} --balancer rotate --balance-every 2 --reps 2"), Some(remedy)),
        ("0,0,0,0".into(), Some("run it on one rank")),
    ] {
        let ran = odd_rules(&format!("{flags} --device host")).ranks(2).measured(0);
        let is_named = |row: &Row| row.text("warnings").contains("no-halo-between-ranks");
        assert!(ran.rows().iter().all(|row| is_named(row) == advice.is_some()), "{ran}");
        let told = ran.says(advice.as_slice()).stderr.matches("no halo crosses between the 2 ranks").count();
        assert_eq!(told, usize::from(advice.is_some()), "{ran}");
    }
    odd_rules(&format!("planar {slabs} --simulate 2")).exits(0).says(&["no halo crosses", remedy]);
}

#[test]
fn a_row_says_whether_its_policy_can_race_with_a_users_rule() {
    for (flags, can_race) in [
        ("drift --reuse double", "1"),
        ("0,5,0,0 --reuse double", "1"),
        ("0,5,0,0 --reuse callback-double", "0"),
        ("planar --reuse double", "0"),
        ("planar --reuse unguarded", "1"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        // A race may or may not strike, so the exit status is open.
        odd_rules(&format!("{flags} --device host --csv job --per-rank-csv ranks")).within(&folder).run();
        for file in ["job", "ranks"] {
            let rows = Row::read(folder.path().join(file));
            assert_eq!(rows[0].text("can_race"), can_race, "{flags}");
        }
    }
}

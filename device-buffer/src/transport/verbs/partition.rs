//! Choosing the InfiniBand partition that the ranks talk in.

/// The bit of a key that makes a port a full member. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

/// For each rank, the index in its port's table of a partition in which all can talk to all.
///
/// That is `wanted`, or else the first such in rank 0's table.
pub(super) fn shared_partition(tables: &[Vec<u16>], wanted: Option<u16>) -> Result<Vec<u16>, String> {
    let indices = |key: u16| {
        let find = |table: &Vec<u16>, key| table.iter().position(|&entry| entry == key);
        let mut limited_members = 0;
        let index = |table| {
            let index = find(table, key | FULL_MEMBER).or_else(|| {
                limited_members += 1;
                find(table, key & !FULL_MEMBER)
            });
            Some(index? as u16)
        };
        tables.iter().map(index).collect::<Option<Vec<_>>>().filter(|_| limited_members <= 1)
    };
    let keys =
        |table: &[u16]| table.iter().copied().filter(|key| key & !FULL_MEMBER != 0).collect::<Vec<_>>();
    let choices = wanted.map_or_else(|| keys(&tables[0]), |key| keys(&[key]));
    choices.into_iter().find_map(indices).ok_or_else(|| {
        let show = |rank: usize| format!("rank {rank}'s port has the keys {:04x?}", keys(&tables[rank]));
        let odd = (1..tables.len()).find(|&rank| keys(&tables[rank]) != keys(&tables[0]));
        format!(
            "{}: {}{}; name a key that all have with 0x8000 set, or ask the fabric's administrator",
            wanted.map_or("the ranks are full members of no one partition".into(), |key| {
                format!("the ranks are not all full members of partition {key:#06x}")
            }),
            show(0),
            odd.map_or(String::new(), |rank| format!(", and {}", show(rank))),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partition_is_one_in_which_every_rank_reaches_every_other() {
        let tables = [vec![0x7fff, 0x8005, 0x8012, 0], vec![0x7fff, 0, 0x0012, 0x8012], vec![0x0012, 0x7fff]];
        assert_eq!(shared_partition(&tables, None), Ok(vec![2, 3, 0]));
        assert_eq!(shared_partition(&tables, Some(0x12)), Ok(vec![2, 3, 0]));
        assert_eq!(shared_partition(&[vec![0xffff, 0x8012], vec![0xffff, 0x8012]], None), Ok(vec![0, 0]));
        for absent_or_limited in [0x8005, 0xffff, 0] {
            let refusal = shared_partition(&tables, Some(absent_or_limited)).unwrap_err();
            assert!(refusal.contains("[7fff, 8005, 8012], and rank 1's"), "{refusal}");
        }
        assert!(shared_partition(&[vec![0x7fff, 0], vec![0x7fff, 0]], None).is_err());
    }
}

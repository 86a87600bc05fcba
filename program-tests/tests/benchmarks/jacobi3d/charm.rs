//! Charm++'s command lines for its 3D program.

use test_support::{Need, need};

use crate::jacobi3d;

#[test]
fn charm_means_one_chare_for_each_pe() {
    need!(Need::Mpi);
    for (ranks, flags, chares) in [
        (2, "--charm", "2"),
        (2, "--charm +ppn 3", "6"),
        (1, "--charm +p4", "4"),
        (1, "--charm -c 8", "8"),
        (1, "", "64"),
    ] {
        let flags = format!("-x 12 -y 12 -z 12 -i 2 -w 0 -d --device host {flags}");
        let row = jacobi3d(&flags).ranks(ranks).passes();
        assert_eq!(row.text("chares"), chares, "{ranks} ranks: {flags}");
    }
}

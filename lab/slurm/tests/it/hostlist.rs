//! Our host lists against Slurm's own.

use flow_lab_slurm::Cluster;
use flow_slurm_client::hostlist::{compress, expand};

#[test]
fn host_lists_expand_as_scontrol_expands_them() {
    let folder = Cluster::shared().folder("hostlist");
    let by_slurm = |list: &str| folder.bash(&format!("scontrol show hostnames '{list}'"));
    for list in [
        "gpu[01-04,07],x",
        "r[1-2]n[08-10]",
        "n2,n02,n2",
        "n[9-11]",
        "n[098-101]",
        "b3,a[2,1]",
    ] {
        let names = expand(list).unwrap();
        assert_eq!(names, by_slurm(list).lines().collect::<Vec<_>>(), "{list}");
        assert_eq!(
            names,
            by_slurm(&compress(&names)).lines().collect::<Vec<_>>(),
            "{list}"
        );
    }
}

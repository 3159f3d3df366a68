//! A CPU that lacks kernels.

use inseam_ir::DType::{self, F32, I32};
use inseam_targets::{Target, TargetError};

use crate::toy::{Toy, extension, input, load, one_op, op};

const KERNELS: &str = "format = 1\ndialect = 'toy'\nruntime = 'Tiny'\n[[accept]]\nops = ['ADD']\ntypes = ['float32']";

fn with_host(body: &str, kernels: &str) -> Result<Target, TargetError> {
    load(&[("mine.toml", &extension(body)), ("kernels.toml", kernels)])
}

/// Whether a model of the op loads, and why the device refuses it.
fn outcome(target: &Target, name: &str, dtype: DType) -> (bool, String) {
    let (graph, node) = one_op(op(name), &[input(dtype, &[2])], None);
    let loads = target.place(&Toy, &graph).fatal.is_none();
    assert_eq!(loads, !target.is_unloadable(&Toy, &graph, node));
    (loads, target.check(&Toy, &graph, node).refusal().map(ToString::to_string).unwrap_or_default())
}

#[test]
fn an_op_that_the_device_refuses_and_the_host_lacks_does_not_load() {
    let target = with_host("host = 'kernels.toml'\n[[accept]]\nops = ['POOL']", KERNELS).unwrap();
    let refused = |more: &str| format!("the device does not have this op{more}");
    assert_eq!(outcome(&target, "POOL", F32), (true, String::new()));
    assert_eq!(outcome(&target, "ADD", F32), (true, refused("")));
    assert_eq!(outcome(&target, "custom.Mine", F32), (true, refused("")));
    assert_eq!(outcome(&target, "SUM", F32), (false, refused("; and Tiny has no kernel for it")));
    let wrong_type = refused("; and Tiny cannot run it: operand 0 is int32; its kernel takes float32");
    assert_eq!(outcome(&target, "ADD", I32), (false, wrong_type));
}

#[test]
fn a_host_is_inherited_until_a_file_drops_it() {
    let loads = |body: &str| {
        let (child, parent) = (format!("format = 1\nextends = 'parent'\n{body}"), extension("host = 'kernels'"));
        outcome(&load(&[("child", &child), ("parent", &parent), ("kernels", KERNELS)]).unwrap(), "SUM", F32).0
    };
    assert_eq!([loads(""), loads("host = ''")], [false, true]);
}

#[test]
fn a_bad_host_is_an_error_with_its_line() {
    let error = |name: &str, kernels: &str| with_host(&format!("host = '{name}'"), kernels).unwrap_err().to_string();
    assert_eq!(error("other.toml", KERNELS), "mine.toml:3: cannot find the host `other.toml`");
    assert_eq!(error("mine.toml", KERNELS), "mine.toml:3: a file that serves as a host cannot name a host itself");
    assert!(error("kernels.toml", "format = 1").starts_with("mine.toml:3: the host `kernels.toml` must have `dialect"));
    assert!(error("kernels.toml", &KERNELS.replace("ADD", "ADDD")).starts_with("kernels.toml:5: unknown op"));
}

mod canonical;
mod selection;
mod views;

use inseam_ir::{DType, TensorType};
use inseam_ops::{Program, Val};

/// A program with one float input.
fn starting_with(shape: &[usize]) -> (Program, Val) {
    let mut program = Program::new();
    let x = program.input(TensorType::new(DType::F32, shape.iter().copied()));
    (program, x)
}

/// The kinds of the instructions, in order.
fn kinds(program: &Program) -> String {
    let kind = |op: String| op.split([' ', '(']).next().unwrap().to_owned();
    Vec::from_iter(program.instrs().iter().map(|instr| kind(format!("{:?}", instr.op)))).join(" ")
}

//! The operands that may be int8 weights in a float op.

use inseam_ir::{Attrs, Node};
use inseam_ops::{WeightScales, Weights};

use super::weights::ASYMMETRIC;

/// The input, recurrent, peephole and projection weights of an LSTM.
const LSTM: [usize; 12] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 16];
/// How much later those of the backward direction come.
const BACKWARD: usize = 17;

pub fn int8_weights(node: &Node) -> Option<Weights> {
    let (plain, asymmetric) = (Some(Attrs::new()), Some(Attrs::new().with(ASYMMETRIC.name, true)));
    let (operands, scales, int8_attrs) = match &*node.op {
        "CONV_2D" => (vec![1], WeightScales::Channels(0), plain),
        "DEPTHWISE_CONV_2D" => (vec![1], WeightScales::Channels(3), plain),
        "FULLY_CONNECTED" => (vec![1], WeightScales::Dense(0), asymmetric),
        "BATCH_MATMUL" => (vec![1], WeightScales::Tensor, asymmetric),
        "TRANSPOSE_CONV" | "EMBEDDING_LOOKUP" => (vec![1], WeightScales::Channels(0), None),
        "GATHER" => (vec![0], WeightScales::Tensor, None),
        "SVDF" | "RNN" | "UNIDIRECTIONAL_SEQUENCE_RNN" => (vec![1, 2], WeightScales::Tensor, asymmetric),
        // The basic kernel takes other operands, and has no form with int8 weights.
        "LSTM" if node.attrs.str("kernel_type") == Some("BASIC") => return None,
        "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM" => (LSTM.to_vec(), WeightScales::Tensor, asymmetric),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => {
            let both = LSTM.into_iter().flat_map(|position| [position, position + BACKWARD]);
            (both.chain(40..=47).collect(), WeightScales::Tensor, asymmetric)
        }
        _ => return None,
    };
    Some(Weights { operands, scales, int8_attrs })
}

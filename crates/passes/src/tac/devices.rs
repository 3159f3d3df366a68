//! Devices are targets. TAC's own are the built-in ones whose names start with `tac-`.

use std::collections::BTreeMap;
use std::rc::Rc;

use inseam_ir::{DType, Graph, Name, NodeId, TensorType, did_you_mean};
use inseam_ops::Work;
use inseam_rules::RuleSet;
use inseam_targets::{RefusalKind, Target};
use inseam_tflite::Tflite;

use super::marks::CPU;
use crate::Library;

const PREFIX: &str = "tac-";
/// TAC's price for what a device cannot do, and for anything on a device that it does not know.
pub const PROHIBITIVE: f64 = 1e6;
/// Its transfers are taken to cost what those of this one do.
const STAND_IN: &str = "GPU";

pub struct Device {
    /// As `tac.device` has it.
    pub name: Name,
    pub target: Target,
    pub rules: RuleSet,
}

impl Device {
    pub fn is_cpu(&self) -> bool {
        &*self.name == CPU
    }

    pub fn takes(&self, graph: &Graph, id: NodeId) -> bool {
        let is_tfl = inseam_mlir::op_name(&graph[id]).starts_with("tfl.");
        self.is_cpu() || (is_tfl && self.target.check(&Tflite, graph, id).is_good())
    }
}

pub struct Devices<'a> {
    library: &'a dyn Library,
    known: BTreeMap<Name, Option<Rc<Device>>>,
    /// The target whose figures for the CPU beside it are in use, so that both sides have the same unit.
    leader: Option<Rc<Device>>,
}

impl<'a> Devices<'a> {
    pub fn new(library: &'a dyn Library) -> Devices<'a> {
        Devices { library, known: BTreeMap::new(), leader: None }
    }

    /// The devices that a user lists, by name or path, and then the CPU if that is not among them.
    pub fn list(&mut self, specs: &[&str]) -> Result<Vec<Rc<Device>>, String> {
        if specs.is_empty() {
            return Err("`device-specs` names no device; write it as in `device-specs=GPU,CPU`".into());
        }
        let mut listed = Vec::<Rc<Device>>::new();
        for spec in specs.iter().chain([&CPU]) {
            let device = self.load(spec)?;
            if listed.iter().all(|other| other.name != device.name) {
                self.known.insert(device.name.clone(), Some(device.clone()));
                listed.push(device);
            }
        }
        self.leader = listed.iter().find(|device| !device.is_cpu()).or(listed.first()).cloned();
        Ok(listed)
    }

    /// The device that an attribute names, if it is built in or has been listed.
    pub fn get(&mut self, name: &str) -> Option<Rc<Device>> {
        if !self.known.contains_key(name) {
            let device = self.built_in(name).and_then(|_| self.load(name).ok());
            self.known.insert(name.into(), device);
        }
        self.known[name].clone()
    }

    fn built_in(&self, spec: &str) -> Option<&'a str> {
        let is_it =
            |name: &&str| [*name, name.trim_start_matches(PREFIX)].iter().any(|it| it.eq_ignore_ascii_case(spec));
        self.library.target_names().into_iter().find(is_it)
    }

    fn load(&self, spec: &str) -> Result<Rc<Device>, String> {
        let Some(name) = self.built_in(spec).or(spec.contains(['.', '/', '\\']).then_some(spec)) else {
            let names = self.library.target_names().into_iter();
            let names: Vec<String> =
                names.map(|name| name.strip_prefix(PREFIX).map_or(name.into(), str::to_uppercase)).collect();
            let hint = did_you_mean(spec, names.iter().map(String::as_str));
            return Err(format!("there is no device `{spec}` (there are {}){hint}", names.join(", ")));
        };
        let (target, rules) = self.library.target(name)?;
        Ok(Rc::new(Device { name: target.name().trim_start_matches(PREFIX).to_uppercase().into(), target, rules }))
    }

    fn leader(&mut self) -> Option<Rc<Device>> {
        self.leader.clone().or_else(|| self.get(CPU))
    }

    /// In single precision, as TAC has it.
    pub fn op_cost(&mut self, device: &str, graph: &Graph, id: NodeId) -> f64 {
        let cost = |device: Rc<Device>| device.target.op_cost(&Tflite, graph, id, Work::of_node(&Tflite, graph, id));
        let has_op = |device: &Rc<Device>| {
            device.target.check(&Tflite, graph, id).refusal().is_none_or(|refusal| refusal.kind != RefusalKind::Op)
        };
        let cost = match device {
            CPU => self.leader().map(|leader| cost(leader).host),
            _ => self.get(device).filter(has_op).map(|device| cost(device).device),
        };
        f64::from(cost.unwrap_or(PROHIBITIVE) as f32)
    }

    /// For a tensor between the CPU and this device.
    pub fn transfer_cost(&mut self, device: &str, ty: &TensorType) -> f64 {
        let device = self.get(device).or_else(|| self.get(STAND_IN)).filter(|device| !device.is_cpu());
        device.map_or(0.0, |device| device.target.transfer_cost(ty))
    }

    /// For quantizing or dequantizing a tensor: a multiplication and an addition for each element.
    pub fn conversion_cost(&mut self, ty: &TensorType) -> f64 {
        let work = Work { arithmetic: 2.0 * Work::bytes_of(&ty.with_element(DType::I8)), ..Work::default() };
        self.leader().map_or(0.0, |leader| leader.target.host_cost("QUANTIZE", DType::F32, work))
    }

    pub fn launch_cost(&mut self, device: &str) -> f64 {
        self.get(device).map_or(0.0, |device| device.target.launch_cost())
    }
}

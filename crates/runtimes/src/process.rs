//! The Python process that holds a runtime. It is started anew whenever a model brings it down.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Runtime;
use inseam_model::{Error, Result};

const SCRIPT: &str = include_str!("driver.py");
const SCRIPT_NAME: &str = "driver.py";
/// Importing a runtime from a cold disk is slow.
const START_PATIENCE: Duration = Duration::from_secs(300);
/// For a generated model.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Driver<'a> {
    pub runtime: &'a Runtime,
    pub version: String,
    /// How long an answer may take.
    pub patience: Duration,
    /// Why the last request failed that did.
    pub last_fault: Option<String>,
    /// It must end before its folder goes.
    process: Option<Process>,
    folder: TempDir,
}

struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Process {
    /// Fails with what became of the process.
    fn answer(&mut self, patience: Duration) -> Result<Value, String> {
        loop {
            match self.lines.recv_timeout(patience).map(|line| serde_json::from_str(&line)) {
                Ok(Ok(answer @ Value::Object(_))) => return Ok(answer),
                // Python's start-up files may print before the script takes the stream.
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Err(format!("no answer came in {} s", patience.as_secs())),
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.child.kill().and_then(|()| self.child.wait());
                    return Err(format!(
                        "the process ended ({})",
                        status.map_or_else(|e| e.to_string(), |s| s.to_string())
                    ));
                }
            }
        }
    }
}

impl<'a> Driver<'a> {
    /// Fails with what to install, if the runtime is not there.
    pub fn start(runtime: &'a Runtime) -> Result<Driver<'a>> {
        let folder = tempfile::Builder::new().prefix("inseam-").tempdir();
        let folder = folder.map_err(|error| Error::io("write to", &env::temp_dir(), &error))?;
        let (version, last_fault, process) = Default::default();
        let mut driver = Driver { runtime, version, patience: PATIENCE, last_fault, process, folder };
        driver.put(SCRIPT_NAME, SCRIPT.as_bytes())?;
        driver.process = Some(driver.spawn()?);
        Ok(driver)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        fs::write(self.path(name), bytes).map_err(|error| Error::io("write", &self.path(name), &error))
    }

    /// The inner error is this request's alone: the runtime refused it, crashed or hung.
    pub fn ask(&mut self, request: Value) -> Result<Result<Value, String>> {
        let mut process = self.process.take().map_or_else(|| self.spawn(), Ok)?;
        // If the process has ended, the wait for its answer says so.
        process.child.stdin.iter_mut().for_each(|stdin| drop(stdin.write_all(format!("{request}\n").as_bytes())));
        let answer = process.answer(self.patience);
        self.process = answer.is_ok().then_some(process);
        answer.iter().try_for_each(|answer| self.check_usable(answer))?;
        let answer = answer.and_then(|answer| answer["error"].as_str().map(String::from).map_or(Ok(answer), Err));
        Ok(answer.inspect_err(|fault| self.last_fault = Some(fault.clone())))
    }

    fn check_usable(&self, answer: &Value) -> Result<()> {
        let unusable = answer["unusable"].as_str();
        unusable.map_or(Ok(()), |why| Err(Error::unsupported(format!("cannot use {}: {why}", self.runtime.name))))
    }

    fn spawn(&mut self) -> Result<Process> {
        let Runtime { name, family, device, package, options, .. } = self.runtime;
        let python = self.runtime.python.clone().unwrap_or_else(default_python);
        let (shown, mut command) = (python.display(), Command::new(&python));
        command.arg(self.path(SCRIPT_NAME)).args([family.key, device, &json!(options).to_string()]);
        let elsewhere = "or name a Python that has it with --python";
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut child = child.map_err(|error| {
            let cause = Error::io("start", &python, &error);
            Error::unsupported(format!(
                "{cause}. {name} needs Python 3.10 or later with `pip install {package}`, {elsewhere}"
            ))
        })?;
        let ((sender, lines), output) = (mpsc::channel(), child.stdout.take().into_iter().map(BufReader::new));
        thread::spawn(move || output.flat_map(BufRead::lines).map_while(Result::ok).try_for_each(|it| sender.send(it)));
        let mut process = Process { child, lines };
        let greeting = process.answer(START_PATIENCE).map_err(|fate| {
            Error::unsupported(format!("cannot start {name} with {shown}, which must be Python 3.10 or later: {fate}"))
        })?;
        if let Some(why) = greeting["missing"].as_str() {
            let install = format!("Install it with `{shown} -m pip install {package}`");
            return Err(Error::unsupported(format!("{shown} does not have {name}: {why}. {install}, {elsewhere}")));
        }
        self.check_usable(&greeting)?;
        self.version = greeting["version"].as_str().unwrap_or_default().into();
        Ok(process)
    }
}

fn default_python() -> PathBuf {
    let (within, plain) = match cfg!(windows) {
        true => (&["Scripts/python.exe", "python.exe"][..], "python"),
        false => (&["bin/python"][..], "python3"),
    };
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let mut candidates = environments.flat_map(|folder| within.iter().map(move |path| Path::new(&folder).join(path)));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| plain.into())
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const STAND_IN: &str = r#"#!/bin/sh
echo 'A greeting from a start-up file'
echo '{"version": "1.0"}'
while read -r request; do
  case $request in
    *crash*) kill -SEGV $$ ;;
    *hang*) read -r never ;;
    *refuse*) echo '{"error": "no kernel"}' ;;
    *) echo '{"cpu_ops": 3}' ;;
  esac
done"#;

    #[test]
    fn a_crash_or_a_hang_costs_one_answer() {
        let folder = tempfile::tempdir().unwrap();
        let python = folder.path().join("python");
        fs::write(&python, STAND_IN).unwrap();
        fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
        let runtime = Runtime::named("xnnpack").unwrap().python(python);
        let mut driver = Driver::start(&runtime).unwrap();
        assert_eq!(driver.version, "1.0");
        for (request, fault) in [("crash", "SIGSEGV"), ("hang", "no answer"), ("refuse", "no kernel")] {
            driver.patience = if request == "hang" { Duration::ZERO } else { PATIENCE };
            let found = driver.ask(json!(request)).unwrap().unwrap_err();
            assert!(found.contains(fault), "{found}");
            driver.patience = PATIENCE;
            assert_eq!(driver.ask(json!("place")).unwrap(), Ok(json!({ "cpu_ops": 3 })));
        }
    }
}

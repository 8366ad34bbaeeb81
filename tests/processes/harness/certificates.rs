//! A throwaway certificate authority, made with the `openssl` program.

use tempfile::TempDir;

use super::Program;

/// `ca.pem`, and `leaf.pem` with `leaf.key`, which servers and clients on 127.0.0.1 both use.
pub struct Certificates(TempDir);

impl Certificates {
    pub async fn make() -> Self {
        Self::naming("IP:127.0.0.1").await
    }

    /// With other names in the leaf, such as `DNS:localhost`.
    pub async fn naming(names: &str) -> Self {
        let made = Self(TempDir::new().unwrap());
        let request = |name: &str| {
            let fixed = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -config /dev/null";
            let [certificate, key] = ["pem", "key"].map(|kind| made.path(&format!("{name}.{kind}")));
            let own = ["-subj", &format!("/CN={name}"), "-out", &certificate, "-keyout", &key];
            Program::new("openssl").args(fixed.split(' ')).args(own)
        };
        request("ca").args(["-addext", "basicConstraints=critical,CA:true"]).output().await;
        let signed = ["-CA", &made.path("ca.pem"), "-CAkey", &made.path("ca.key")];
        request("leaf").args(signed).args(["-addext", &format!("subjectAltName={names}")]).output().await;
        made
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The authority, the certificate and its key, each on a line after its own prefix.
    pub fn lines(&self, prefixes: [&str; 3]) -> [String; 3] {
        let names = ["ca.pem", "leaf.pem", "leaf.key"];
        [0, 1, 2].map(|index| format!("{} {:?}\n", prefixes[index], self.path(names[index])))
    }
}

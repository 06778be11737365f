//! A certificate authority that lasts for one test.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, KeyIdMethod,
    KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

/// A test CA. Its own certificate is `ca.pem`, and it has issued `localhost.pem`.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority.issue("localhost");
        authority
    }
}

impl Authority {
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// A broker's `tls` section, to which more keys can be added on further lines.
    pub fn config(&self) -> String {
        let [certificate, key, ca] = ["localhost.pem", "localhost.key", "ca.pem"].map(|file| self.path(file));
        format!("tls:\n  certificate: {certificate:?}\n  key: {key:?}\n  client_ca: {ca:?}\n")
    }

    /// Writes `<name>.pem` and `<name>.key`.
    pub fn issue(&self, name: &str) {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(serial_of(name));
        fs::write(self.path(&format!("{name}.pem")), params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(self.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }

    /// Writes `crl.pem`, which revokes the certificates of these names.
    pub fn revoke(&self, names: &[&str]) {
        self.revoke_until(2100, names);
    }

    /// The list is out of date from the start of `year`.
    pub fn revoke_until(&self, year: i32, names: &[&str]) {
        let (this_update, next_update) = (date_time_ymd(2020, 1, 1), date_time_ymd(year, 1, 1));
        let revoked = |name: &&str| RevokedCertParams {
            serial_number: serial_of(name),
            revocation_time: this_update,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update,
            next_update,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: names.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        fs::write(self.path("crl.pem"), list.signed_by(&self.issuer).unwrap().pem().unwrap()).unwrap();
    }

    /// A client configuration that trusts this authority. `identity` gives the issuer and name of a client certificate.
    pub fn client(&self, identity: Option<(&Self, &str)>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the broker has")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let Some((authority, name)) = identity else { return builder.with_no_client_auth().into() };
        authority.issue(name);
        let certificate = CertificateDer::from_pem_file(authority.path(&format!("{name}.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(authority.path(&format!("{name}.key"))).unwrap();
        builder.with_client_auth_cert(vec![certificate], key).unwrap().into()
    }
}

fn serial_of(name: &str) -> SerialNumber {
    SerialNumber::from_slice(&name.as_bytes()[..name.len().min(16)])
}

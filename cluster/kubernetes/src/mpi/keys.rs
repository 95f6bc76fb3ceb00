//! A throw-away SSH key pair for one job, in OpenSSH's formats.

use flow_engine::Problem;
use ring::rand::{SystemRandom, generate};
use ring::signature::{Ed25519KeyPair, KeyPair as _};
use ssh_key::private::{Ed25519Keypair, Ed25519PrivateKey};
use ssh_key::public::Ed25519PublicKey;
use ssh_key::{LineEnding, PrivateKey};

pub(super) struct KeyPair {
    pub(super) private: String,
    pub(super) public: String,
}

impl KeyPair {
    /// What a plan shows.
    pub(super) fn placeholder() -> Self {
        let text = "<made for each run>".to_owned();
        Self {
            private: text.clone(),
            public: text,
        }
    }

    pub(super) fn generate() -> Result<Self, Problem> {
        let seed: [u8; 32] = generate(&SystemRandom::new()).map_err(failed)?.expose();
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(failed)?;
        let key = PrivateKey::from(Ed25519Keypair {
            public: Ed25519PublicKey::try_from(pair.public_key().as_ref()).map_err(failed)?,
            private: Ed25519PrivateKey::from_bytes(&seed),
        });
        Ok(Self {
            private: key.to_openssh(LineEnding::LF).map_err(failed)?.to_string(),
            public: key.public_key().to_openssh().map_err(failed)? + "\n",
        })
    }
}

fn failed(error: impl std::fmt::Display) -> Problem {
    Problem::error("internal", format!("cannot make an SSH key: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_gets_a_new_pair_whose_halves_match() {
        let keys = KeyPair::generate().unwrap();
        let private = PrivateKey::from_openssh(&keys.private).unwrap();
        assert!(!private.is_encrypted());
        assert_eq!(
            private.public_key().to_openssh().unwrap() + "\n",
            keys.public
        );
        assert!(keys.public.starts_with("ssh-ed25519 "));
        assert_ne!(keys.public, KeyPair::generate().unwrap().public);
    }
}

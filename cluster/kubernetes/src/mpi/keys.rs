//! A throw-away SSH key pair for one job, in OpenSSH's formats.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flow_engine::Problem;
use ring::rand::{SystemRandom, generate};
use ring::signature::{Ed25519KeyPair, KeyPair as _};

const ALGORITHM: &[u8] = b"ssh-ed25519";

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
        let failed = || {
            Problem::error(
                "internal",
                "cannot make an SSH key: the system gives no random numbers",
            )
        };
        let seed: [u8; 32] = generate(&SystemRandom::new())
            .map_err(|_| failed())?
            .expose();
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| failed())?;
        let point = pair.public_key().as_ref();
        let public = strings(&[ALGORITHM, point]);

        // The layout is that of PROTOCOL.key in OpenSSH, without a cipher. It starts with two
        // equal check numbers, and is padded with 1, 2, 3... to a multiple of eight bytes.
        let mut secret = [
            vec![0; 8],
            public.clone(),
            strings(&[&[&seed, point].concat(), b""]),
        ]
        .concat();
        secret.extend((1..8).take(secret.len().next_multiple_of(8) - secret.len()));
        let one_key = 1_u32.to_be_bytes();
        let file = [
            b"openssh-key-v1\0",
            &strings(&[b"none", b"none", b""])[..],
            &one_key,
            &strings(&[&public, &secret]),
        ]
        .concat();
        let lines: Vec<String> = file.chunks(48).map(|line| STANDARD.encode(line)).collect();
        Ok(Self {
            private: format!(
                "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n",
                lines.join("\n")
            ),
            public: format!("ssh-ed25519 {}\n", STANDARD.encode(public)),
        })
    }
}

/// Each part after its length in four bytes, as SSH writes strings.
fn strings(parts: &[&[u8]]) -> Vec<u8> {
    let with_length = |part: &&[u8]| [&(part.len() as u64).to_be_bytes()[4..], part].concat();
    parts.iter().flat_map(with_length).collect()
}

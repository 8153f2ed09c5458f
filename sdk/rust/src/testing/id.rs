//! Derives ids as the host does. SHA-1 is written out here, because a dependency would have to be
//! added to the lock file of every project.

const NAMESPACE: u128 = 0x6f0c2b1e_5d3a_4c87_9b41_73656d656c00;

/// What `semel::derive_id(name)` gives in the event with this id.
pub fn derive_id(event_id: &str, name: &str) -> String {
    let hex = format!("{:032x}", uuid_v5(uuid_v5(NAMESPACE, event_id), name));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn uuid_v5(namespace: u128, name: &str) -> u128 {
    let hash = sha1([&namespace.to_be_bytes(), name.as_bytes()].concat());
    let bits = hash[..4].iter().fold(0, |bits, &word| (bits << 32) | u128::from(word));
    let (version, variant) = (5 << 76, 0b10 << 62);
    (bits & !(0xf << 76) & !(0b11 << 62)) | version | variant
}

fn sha1(mut message: Vec<u8>) -> [u32; 5] {
    let bits = message.len() as u64 * 8;
    message.push(0x80);
    message.resize((message.len() + 8).next_multiple_of(64) - 8, 0);
    message.extend(bits.to_be_bytes());

    let start = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0];
    message.chunks(64).fold(start, |hash, block| {
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| (word << 8) | u32::from(byte));
        let mut words: Vec<u32> = block.chunks(4).map(word).collect();
        for at in 16..80 {
            let mixed = words[at - 3] ^ words[at - 8] ^ words[at - 14] ^ words[at - 16];
            words.push(mixed.rotate_left(1));
        }
        let state = words.into_iter().enumerate().fold(hash, sha1_round);
        std::array::from_fn(|at| hash[at].wrapping_add(state[at]))
    })
}

fn sha1_round([a, b, c, d, e]: [u32; 5], (round, word): (usize, u32)) -> [u32; 5] {
    let (mixed, constant) = match round {
        0..20 => ((b & c) | (!b & d), 0x5a827999),
        20..40 => (b ^ c ^ d, 0x6ed9eba1),
        40..60 => ((b & c) | (b & d) | (c & d), 0x8f1bbcdc),
        _ => (b ^ c ^ d, 0xca62c1d6),
    };
    let sum = [mixed, constant, word, e].into_iter().fold(a.rotate_left(5), u32::wrapping_add);
    [sum, a, b.rotate_left(30), c, d]
}

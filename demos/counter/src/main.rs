//! The demo's actor. Each request adds one to a counter in memory, one in the volume `/data`, and one in the root.
//!
//! It uses only the standard library, because the `loam` program builds it with a bare `rustc` and carries it inside.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
};

fn main() -> io::Result<()> {
    let port = std::env::args().nth(1).unwrap_or_else(|| "80".into());
    let mut in_memory = 0;
    for connection in TcpListener::bind(format!("0.0.0.0:{port}"))?.incoming() {
        if let Err(error) = connection.and_then(|connection| answer(&connection, &mut in_memory)) {
            eprintln!("{error}");
        }
    }
    Ok(())
}

fn answer(mut connection: &TcpStream, in_memory: &mut u64) -> io::Result<()> {
    let lines = BufReader::new(connection).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<Vec<_>>>()?;
    let body = match head.first().and_then(|line| line.split(' ').nth(1)) {
        None | Some("/readyz") => "ready\n".to_owned(),
        Some(_) => {
            *in_memory += 1;
            format!("memory={in_memory} volume={} root={}\n", count_in("/data/count")?, count_in("/count")?)
        }
    };
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    connection.write_all(response.as_bytes())
}

fn count_in(file: &str) -> io::Result<u64> {
    let count = fs::read_to_string(file).ok().and_then(|text| text.parse().ok()).unwrap_or(0) + 1;
    fs::write(file, count.to_string()).map(|()| count)
}

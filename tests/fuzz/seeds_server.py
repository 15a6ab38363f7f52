"""Headers and streams for each of the daemon's parsers, in the order of fuzz_server.c."""


def form(*parts):
    heads = (f'--b\r\nContent-Disposition: form-data; name="{name}"' for name, _ in parts)
    bodies = (f"{head}\r\n\r\n{text}\r\n" for head, (_, text) in zip(heads, parts, strict=True))
    return 'multipart/form-data; charset=x; boundary="b"\n' + "".join(bodies) + "--b--\r\n"


CASES = [
    ["bytes=2-5\n", "bytes=-3\n", "bytes=7-\n", "bytes=0-1,4-5\n", 'W/"a", "b"\n"b"'],
    ["localhost:80\nhttp://localhost:80", "[::1]:1\nhttps://[::1]:1", "a.example\nb,a.example"],
    ["Bearer s3cret\n# staff\r\nann: s3cret\r\nbob:x,y\n", "Basic x\n\ufeffx"],
    [form(("recipe", '{"a": [1]}'), ("fit", "")), form(("model", "m\r\n--"), ("data", "d"))],
    [
        '\n{"progress": {"done": 1, "total": 2, "stage": "s"}}\n'
        '{"result": {"files": {"a": "/scratch/a", "b": "/scratch/../b"}}}\n'
        '{"result": {}, "error": {"class": 2, "code": "c", "detail": "d"}}\n'
    ],
    ["HEAD\n/v1/calibrations/c/fits/f", "PUT\n/v1/jobs/j", "POST\n/v1/quantize"],
]


def seeds():
    return [
        bytes([parser, 6]) + text.encode() for parser, texts in enumerate(CASES) for text in texts
    ]

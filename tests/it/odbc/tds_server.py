"""A stand-in for SQL Server on loopback, for real ODBC drivers to talk to.

    tds_server.py DATABASE SETTINGS

It speaks enough of TDS 7.4 to log in and to answer a SELECT, which SQLite runs on the file DATABASE. Columns are
declared there with SQL Server's types; `(-1)` stands for `(max)`, and a `varchar` has a UTF-8 collation. So it shows
what a driver does with an answer, and not that SQL Server accepts a statement.

SETTINGS is a JSON object with the fields of `Settings`. It prints its port, and serves until stdin closes.
"""

import datetime
import decimal
import json
import re
import socketserver
import sqlite3
import struct
import sys
import threading
from contextlib import closing, suppress
from dataclasses import dataclass


@dataclass
class Settings:
    # The password, or the access token, that a login must have.
    password: str = "pässwort"
    # So many logins are turned away at first, as Azure SQL does while it moves a database.
    unavailable_logins: int = 0
    # What ends a read after `fault_after` rows: "deadlock", "conversion" or "cut".
    fault: str | None = None
    fault_after: int = 0
    min_active_rowversion: int = 2**62


# The kinds of packet.
BATCH, RPC, REPLY, ATTENTION, LOGIN, PRELOGIN = 1, 3, 4, 6, 16, 18
# The tokens of a reply.
RETURN_STATUS, COLUMNS, ERROR, LOGIN_ACK, FEATURE_ACK, ROW, ENV_CHANGE = 0x79, 0x81, 0xAA, 0xAD, 0xAE, 0xD1, 0xE3
DONE, DONE_PROC, DONE_IN_PROC = 0xFD, 0xFE, 0xFF
# The bits of the status in a DONE.
MORE, FAILED, COUNTED, ACKNOWLEDGED = 0x01, 0x02, 0x10, 0x20
# The features that a login may ask for.
FEDERATED_LOGIN, UTF8_SUPPORT = 0x02, 0x0A
# The types on the wire.
TEXT, INT, DATE, DATETIME2, NTEXT, BIT, DECIMAL, FLOAT = 0x23, 0x26, 0x28, 0x2A, 0x63, 0x68, 0x6A, 0x6D
VARBINARY, VARCHAR, BINARY, NVARCHAR, NCHAR = 0xA5, 0xA7, 0xAD, 0xE7, 0xEF

SP_EXECUTESQL = 10
ROWVERSION_USER_TYPE = 80
PACKET_BODY = 4088
UNLIMITED = 0xFFFF
LATIN_COLLATION, UTF8_COLLATION = bytes.fromhex("0904d00034"), bytes.fromhex("0904002600")
FAULTS = {
    "deadlock": (1205, "Transaction was deadlocked on lock resources, and has been chosen as the deadlock victim."),
    "conversion": (245, "Conversion failed when converting the varchar value 'x' to data type int."),
}


def wide(text):
    return text.encode("utf-16le")


def short_text(text):
    return bytes([len(wide(text)) // 2]) + wide(text)


def token(kind, body):
    return struct.pack("<BH", kind, len(body)) + body


def done(status=0, rows=0, kind=DONE):
    select = 0xC1
    return struct.pack("<BHHQ", kind, status, select, rows)


def error(number, message):
    body = struct.pack("<IBBH", number, 1, 16, len(wide(message)) // 2) + wide(message)
    return token(ERROR, body + short_text("stand-in") + short_text("") + struct.pack("<I", 1))


def day(text):
    return (datetime.date.fromisoformat(text[:10]).toordinal() - 1).to_bytes(3, "little")


def time_and_day(text):
    hours, minutes, seconds = map(decimal.Decimal, text[11:].split(":"))
    return int((hours * 3600 + minutes * 60 + seconds) * 10**7).to_bytes(5, "little") + day(text)


def signed_digits(value, scale):
    unscaled = int(decimal.Decimal(str(value)).scaleb(scale))
    return bytes([unscaled >= 0]) + abs(unscaled).to_bytes(16, "little")


class Column:
    """How a column of a declared type is described, and how its values are written."""

    def __init__(self, name, declared):
        self.name = name
        self.type = declared.lower().split("(")[0]
        self.sizes = [int(size) for size in re.findall(r"-?\d+", declared.partition("(")[2])]

    def describe(self):
        user_type = ROWVERSION_USER_TYPE if self.type == "rowversion" else 0
        nullable = 1
        return struct.pack("<IH", user_type, nullable) + self.type_info() + short_text(self.name)

    def type_info(self):
        match self.type:
            case "int" | "bigint":
                return bytes([INT, 4 if self.type == "int" else 8])
            case "bit":
                return bytes([BIT, 1])
            case "float":
                return bytes([FLOAT, 8])
            case "decimal":
                return bytes([DECIMAL, 17, *self.sizes])
            case "date":
                return bytes([DATE])
            case "datetime2":
                return bytes([DATETIME2, 7])
            case "rowversion":
                return struct.pack("<BH", BINARY, 8)
            case "varbinary":
                return struct.pack("<BH", VARBINARY, self.most_bytes())
            case "varchar":
                return struct.pack("<BH", VARCHAR, self.most_bytes()) + UTF8_COLLATION
            case "nvarchar":
                return struct.pack("<BH", NVARCHAR, self.most_bytes()) + LATIN_COLLATION
        raise ValueError(f"the stand-in does not know the type {self.type}")

    def most_bytes(self):
        if self.sizes == [-1]:
            return UNLIMITED
        return self.sizes[0] * (2 if self.type == "nvarchar" else 1)

    def write(self, value):
        content = None if value is None else self.content(value)
        if self.type not in ("rowversion", "varbinary", "varchar", "nvarchar"):
            return b"\0" if content is None else bytes([len(content)]) + content
        if self.sizes != [-1]:
            return b"\xff" * 2 if content is None else struct.pack("<H", len(content)) + content
        if content is None:
            return b"\xff" * 8
        chunks = [content[at : at + 4000] for at in range(0, len(content), 4000)] + [b""]
        return struct.pack("<Q", len(content)) + b"".join(struct.pack("<I", len(chunk)) + chunk for chunk in chunks)

    def content(self, value):
        match self.type:
            case "int" | "bigint" | "bit" | "float":
                return struct.pack({"int": "<i", "bigint": "<q", "bit": "<B", "float": "<d"}[self.type], value)
            case "decimal":
                return signed_digits(value, self.sizes[1])
            case "date":
                return day(value)
            case "datetime2":
                return time_and_day(value)
            case "rowversion":
                return value.to_bytes(8, "big")
            case "varchar":
                return value.encode()
            case "nvarchar":
                return wide(value)
        return value


class Reader:
    """Takes fields from the front of a request."""

    def __init__(self, data):
        self.data = data

    def take(self, count):
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def skip_headers(self):
        self.take(self.number(4) - 4)

    def text_parameter(self):
        self.take(2 * self.number(1) + 1)  # its name and flags
        kind = self.number(1)
        size_bytes = 4 if kind in (TEXT, NTEXT) else 2
        is_chunked = self.number(size_bytes) == UNLIMITED
        self.take(len(LATIN_COLLATION))
        if is_chunked:
            self.take(8)
            content = b"".join(iter(lambda: self.take(self.number(4)), b""))
        else:
            content = self.take(self.number(size_bytes))
        return content.decode("utf-16le" if kind in (NTEXT, NVARCHAR, NCHAR) else "ascii")


def select_list(sql):
    """The items between the first SELECT and its FROM."""
    items, depth = [""], 0
    for piece in re.findall(r"\[[^]]*]|\w+|.", sql.removeprefix("SELECT "), re.DOTALL):
        depth += {"(": 1, ")": -1}.get(piece, 0)
        if depth == 0 and piece == "FROM":
            break
        if depth == 0 and piece == ",":
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items]


def type_of(item, declared):
    """The type of an item of a select list. `declared` has the types of all columns, by name."""
    if cast := re.fullmatch(r"CAST\(.* AS (\w+(?:\(-?\d+\))?)\)(?: AS \w+)?", item, re.DOTALL):
        return cast[1]
    if column := re.search(r"\[([^]]*)]", item):
        return declared[column[1]]
    return {"COUNT(*)": "int", "DB_NAME()": "nvarchar(128)"}[item]


def select(sql, parameters):
    """The columns and rows of a SELECT."""
    sql = sql.replace("(max)", "(-1)")
    for_sqlite = re.sub(r"\bN'", "'", re.sub(r"AS datetime2\(\d\)", "AS text", sql))
    for_sqlite = re.sub(r"TOP (\d+) (.*)\) counted", r"\2 LIMIT \1)", for_sqlite, flags=re.DOTALL)
    with closing(sqlite3.connect(DATABASE)) as db:
        db.create_function("MIN_ACTIVE_ROWVERSION", 0, lambda: SETTINGS.min_active_rowversion)
        db.create_function("DB_NAME", 0, lambda: "shop")
        db.execute("ATTACH ? AS dbo", [DATABASE])
        declared = dict(db.execute("SELECT c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c"))
        result = db.execute(re.sub(r"\[\w+]\.(?=\[dbo])", "", for_sqlite), parameters)
        names, rows = [column[0] for column in result.description], result.fetchall()
    items = select_list(sql)
    types = [declared[name] for name in names] if items == ["*"] else [type_of(item, declared) for item in items]
    return list(map(Column, names, types)), rows


def login_features(login):
    """The data of each feature that a login asks for."""
    has_features = login[27] & 0x10
    if not has_features:
        return {}
    (pointer,) = struct.unpack_from("<H", login, 56)
    (start,) = struct.unpack_from("<I", login, pointer)
    reader, features = Reader(login[start:]), {}
    while (feature := reader.number(1)) != 0xFF:
        features[feature] = reader.take(reader.number(4))
    return features


def login_secret(login):
    """The access token of a login, or else its password."""
    if federated := login_features(login).get(FEDERATED_LOGIN):
        reader = Reader(federated[1:])
        return reader.take(reader.number(4)).decode("utf-16le")
    start, length = struct.unpack_from("<HH", login, 44)
    swapped = [byte ^ 0xA5 for byte in login[start : start + 2 * length]]
    return bytes(byte >> 4 | byte << 4 & 0xF0 for byte in swapped).decode("utf-16le")


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        handlers = {
            PRELOGIN: self.prelogin,
            LOGIN: self.login,
            BATCH: self.batch,
            RPC: self.call,
            ATTENTION: lambda _: self.send(done(ACKNOWLEDGED)),
        }
        with suppress(ConnectionError):
            while True:
                kind, request = self.receive()
                handlers[kind](request)

    def receive(self):
        request, is_last = b"", False
        while not is_last:
            header = self.rfile.read(8)
            if len(header) < 8:
                raise ConnectionError
            kind, is_last, length = header[0], header[1] & 1, int.from_bytes(header[2:4], "big")
            request += self.rfile.read(length - 8)
        return kind, request

    def send(self, reply, is_whole=True):
        for number, start in enumerate(range(0, len(reply), PACKET_BODY), 1):
            body = reply[start : start + PACKET_BODY]
            is_last = is_whole and start + PACKET_BODY >= len(reply)
            self.wfile.write(struct.pack(">BBHHBB", REPLY, is_last, len(body) + 8, 51, number % 256, 0) + body)

    def prelogin(self, _):
        version, no_encryption = bytes([16, 0, 3, 232, 0, 0]), b"\2"
        options = [version, no_encryption, b"\0", b"", b"\0"]
        table, start = b"", 5 * len(options) + 1
        for number, option in enumerate(options):
            table += struct.pack(">BHH", number, start, len(option))
            start += len(option)
        self.send(table + b"\xff" + b"".join(options))

    def login(self, request):
        if SETTINGS.unavailable_logins > 0:
            SETTINGS.unavailable_logins -= 1
            self.refuse(40613, "Database 'shop' is not currently available. Please retry the connection later.")
        if login_secret(request) != SETTINGS.password:
            self.refuse(18456, "Login failed for user 'etl'.")
        reply = token(ENV_CHANGE, b"\1" + short_text("shop") + short_text("master"))
        reply += token(ENV_CHANGE, b"\7\5" + LATIN_COLLATION + b"\0")
        reply += token(LOGIN_ACK, b"\1\x74\0\0\4" + short_text("Microsoft SQL Server") + bytes([16, 0, 3, 232]))
        reply += token(ENV_CHANGE, b"\4" + short_text("4096") * 2)
        answers = {FEDERATED_LOGIN: b"", UTF8_SUPPORT: b"\1"}
        granted = [feature for feature in login_features(request) if feature in answers]
        if granted:
            acks = [struct.pack("<BI", feature, len(answers[feature])) + answers[feature] for feature in granted]
            reply += bytes([FEATURE_ACK]) + b"".join(acks) + b"\xff"
        self.send(reply + done())

    def refuse(self, number, message):
        self.send(error(number, message) + done(FAILED))
        raise ConnectionError

    def batch(self, request):
        reader = Reader(request)
        reader.skip_headers()
        sql = reader.data.decode("utf-16le")
        if sql.upper().startswith("SET "):
            self.send(done())
        else:
            self.answer(sql, {}, lambda rows: done(COUNTED, rows))

    def call(self, request):
        reader = Reader(request)
        reader.skip_headers()
        if (reader.number(2), reader.number(2)) != (UNLIMITED, SP_EXECUTESQL):
            self.send(error(2812, "Could not find stored procedure.") + done(FAILED, kind=DONE_PROC))
            return
        reader.take(2)  # its options
        arguments = []
        while reader.data:
            arguments.append(reader.text_parameter())
        parameters = {f"P{number}": value for number, value in enumerate(arguments[2:], 1)}
        returned = struct.pack("<BI", RETURN_STATUS, 0) + done(kind=DONE_PROC)
        self.answer(arguments[0], parameters, lambda rows: done(COUNTED | MORE, rows, DONE_IN_PROC) + returned)

    def answer(self, sql, parameters, ending):
        try:
            columns, rows = select(sql, parameters)
        except sqlite3.Error as failure:
            self.send(error(102, str(failure)) + done(FAILED))
            return
        head = struct.pack("<BH", COLUMNS, len(columns)) + b"".join(column.describe() for column in columns)
        written = [bytes([ROW]) + b"".join(map(Column.write, columns, row)) for row in rows]
        reads_rows = "highwater_0" in sql
        if not (SETTINGS.fault and reads_rows and len(rows) > SETTINGS.fault_after):
            self.send(head + b"".join(written) + ending(len(rows)))
            return
        start = head + b"".join(written[: SETTINGS.fault_after])
        if SETTINGS.fault == "cut":
            self.send(start, is_whole=False)
            raise ConnectionError
        self.send(start + error(*FAULTS[SETTINGS.fault]) + done(FAILED))


DATABASE, SETTINGS = sys.argv[1], Settings(**json.loads(sys.argv[2]))
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
server.daemon_threads = True
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_address[1], flush=True)
sys.stdin.read()

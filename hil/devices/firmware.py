"""The reference firmware on a Cortex-M3 in QEMU, with its UART on a pseudo-terminal."""

import logging
import mmap
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from stimloop.firmware_bridge import protocol
from stimloop.firmware_bridge.stimulus import Channel, Train
from stimloop.hil.devices.firmware_trace import BEGIN, BOOT, CLOCK, END, Call, Tracer
from stimloop.hil.devices.stage import PORT, Cable, Stage
from stimloop.service.errors import Refusal

SOURCES = Path(__file__).resolve().parents[2] / "firmware"
IMAGE_VARIABLE = "STIMLOOP_FIRMWARE"  # names an image that is already built
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
CORTEX_M3 = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-ffreestanding", "-nostdlib", "-lgcc"]
# The shared RAM, as in firmware/boards/qemu/board.c.
RAM_BYTES, RECORDS, HEADER, RECORD = 2**24, 2**19, struct.Struct("<II"), struct.Struct("<QQiHH")
PLAYING_POLL_S, BOOT_S = 0.02, 20

logger = logging.getLogger(__name__)


def build(compiler: str, board: str, program: Path, *options: str) -> Path:
    if not SOURCES.is_dir():
        raise Refusal("the firmware's sources are not installed; run this from a checkout of stimloop")
    boards, core = SOURCES / "boards", SOURCES / "core"
    files = [*sorted(core.glob("*.c")), boards / "traced.c", boards / board / "board.c"]
    command = [compiler, *STRICT, f"-I{core}", f"-I{boards}", *map(str, files), *options, "-o", str(program)]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise Refusal(f"the firmware did not build:\n{done.stderr}")
    return program


def build_image(folder: Path) -> Path:
    compiler = _program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    return build(compiler, "qemu", folder / "firmware.elf", f"-T{SOURCES}/boards/qemu/link.ld", *CORTEX_M3)


class Board:
    def __init__(self, image: Path, stage: Stage) -> None:
        self._stage, self._tracer, self._taken = stage, Tracer(stage.emit), 0
        self._timed = False  # whether the board's clock has been tied to the host's for good
        ram = os.memfd_create("ram")
        os.ftruncate(ram, RAM_BYTES)
        self._ram = mmap.mmap(ram, RAM_BYTES)
        HEADER.pack_into(self._ram, 0, 0, int.from_bytes(os.urandom(4)))
        (self._monitor, monitor), (self.uart, uart) = socket.socketpair(), socket.socketpair()
        options = (
            "-M mps2-an385,memory-backend=ram -display none -nodefaults -nic none "
            f"-object memory-backend-file,id=ram,size={RAM_BYTES},mem-path=/proc/self/fd/{ram},share=on "
            f"-chardev socket,id=monitor,fd={monitor.fileno()} -mon chardev=monitor "
            # A multiplexer buffers the one-byte UART. No byte can be its escape character.
            "-chardev stdio,id=uart,mux=on,signal=off -echr 256 -serial chardev:uart"
        )
        qemu = ["setpriv", "--pdeathsig", "KILL", _program("qemu-system-arm", "qemu-system-arm")]
        with monitor, uart:
            self._qemu = subprocess.Popen(
                [*qemu, *options.split(), "-kernel", str(image)],
                stdin=uart.fileno(),
                stdout=subprocess.PIPE,  # a socket would fill up after a few hundred one-byte writes
                pass_fds=(ram, monitor.fileno()),
                start_new_session=True,
            )
        assert self._qemu.stdout is not None
        self.replies = self._qemu.stdout.fileno()

    @property
    def playing(self) -> bool:
        return self._tracer.on is not None

    def read(self) -> bytes:
        """What it has sent. Its output is recorded first, so that no report runs ahead of the record."""
        data = b""
        if select.select([self.replies], [], [], 0)[0] and not (data := os.read(self.replies, 65536)):
            raise Refusal("QEMU ended")
        self._follow()
        return data

    def greet(self) -> int:
        """Wait until it answers, and return its epoch."""
        decoder, deadline_ns, sequence = protocol.Decoder(), self._stage.clock.live_ns() + BOOT_S * 10**9, 0
        while self._stage.clock.live_ns() < deadline_ns:
            self.uart.sendall(protocol.encode(sequence := sequence + 1, protocol.Hello()))
            while select.select([self.replies], [], [], 0.1)[0]:
                for answered, reply in decoder.feed(self.read()):
                    if answered == sequence and isinstance(reply, protocol.Welcome):
                        return reply.epoch
        raise Refusal(f"the firmware did not answer within {BOOT_S} s")

    def reset(self) -> None:
        self._monitor.sendall(b"system_reset\n")

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._follow()
        self._tracer.lose_power(self._stage.clock.now_ns())
        self._stage.set_live(False)

    def _follow(self) -> None:
        written, tracer = HEADER.unpack_from(self._ram)[0], self._tracer
        now_ns = self._stage.clock.now_ns()
        while self._taken != written:
            call = Call(*RECORD.unpack_from(self._ram, HEADER.size + self._taken % RECORDS * RECORD.size))
            if (HEADER.unpack_from(self._ram)[0] - self._taken) % 2**32 >= RECORDS:
                raise Refusal("the stimulus is too long for the firmware's trace")
            self._taken = (self._taken + 1) % 2**32
            if call.kind == BOOT:
                tracer.lose_power(now_ns)
                tracer.zero_ns, self._timed = now_ns, False
            elif call.kind == CLOCK and not self._timed:
                tracer.zero_ns = min(tracer.zero_ns, now_ns - call.at_us * 1000)
            self._timed |= call.kind == BEGIN  # from here on, the rests are those of the board's own clock
            tracer.take(call)
            if call.kind == END:
                logger.info("a train ended; its latest edge was %d µs late", tracer.latest_us)
        self._stage.set_live(self.playing)


def run(stage: Stage) -> None:
    if stage.physiology or stage.clock.simulated:
        raise Refusal("the firmware records nothing and runs in real time; use the serial emulator")
    image = Path(os.environ[IMAGE_VARIABLE]) if IMAGE_VARIABLE in os.environ else build_image(stage.folder)
    with closing(Board(image, stage)) as board:
        epoch = board.greet()
        # It cannot be made to play unwatched, so an earlier program that is still running is acted out.
        beat = protocol.encode(1, protocol.Heartbeat(epoch)) if stage.unsafe else b""
        if stage.unsafe:
            weak = Train((Channel(1, 1000, 1000),), 100, 0, 100, 10_000, 600)
            board.uart.sendall(beat + protocol.encode(2, protocol.Play(epoch, weak)))
            while not board.playing:
                select.select([board.replies], [], [])
                board.read()
        cable = Cable(stage.folder / PORT)
        try:
            stage.announce({"port": PORT, "emulated": True})
            _relay(stage, board, cable, beat)
        finally:
            cable.pull()


def _relay(stage: Stage, board: Board, cable: Cable, beat: bytes) -> None:
    while True:
        watched = [stage.signals, board.replies, *cable.ends[:1]]
        readable = select.select(watched, [], [], PLAYING_POLL_S if board.playing else None)[0]
        if cable.ends and cable.ends[0] in readable:
            board.uart.sendall(os.read(cable.ends[0], 65536))
        if (replies := board.read()) and cable.ends:
            with suppress(BlockingIOError):  # a UART does not wait for a host that is not reading
                os.write(cable.ends[0], replies)
        if not board.playing:
            beat = b""
        if beat and not readable:
            board.uart.sendall(beat)
        for caught in os.read(stage.signals, 64) if stage.signals in readable else b"":
            if caught == signal.SIGUSR1:
                (cable.pull if cable.ends else cable.plug)()
            elif caught == signal.SIGUSR2:
                board.reset()


def _program(name: str, package: str) -> str:
    if not (path := shutil.which(name)):
        raise Refusal(f"{name} was not found; install {package}")
    return path

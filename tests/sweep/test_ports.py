import socket

from cdfsl_bench.sweep.running.cluster import free_ports


def test_no_two_parts_of_a_node_get_the_same_port():
    # Ports that were let go one by one would repeat several times among so many.
    assert len(set(free_ports([0] * 500, loopback=True))) == 500


def test_a_wanted_port_is_kept_unless_it_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert free_ports([port], loopback=True) != [port]
    assert free_ports([port], loopback=True) == [port]

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from belay import VerificationHaltError, Verifier, wrap_langgraph

THREAD = {"configurable": {"thread_id": "one"}}


class State(MessagesState):
    rounds: Annotated[int, operator.add]


def calls(*texts):
    return AIMessage("", tool_calls=[{"name": "write", "args": {"text": t}, "id": t} for t in texts])


def build(s, replies, *, tool=None, checkpointer=None, heard=None):
    """An agent whose model gives these replies. A reply that is an exception is raised."""

    @s.tool
    def write(text: str) -> str:
        """Writes a file."""
        s.write_file(text, text)
        return tool(text) if tool else "written"

    replies = iter(replies)

    def think(state):
        if heard is not None:
            heard.append([m.content for m in state["messages"]])
        if isinstance(reply := next(replies), Exception):
            raise reply
        return {"messages": [FakeMessagesListChatModel(responses=[reply]).invoke(state["messages"])], "rounds": 1}

    graph = StateGraph(State).add_node("think", think).add_node("tools", ToolNode([write], handle_tool_errors=True))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(checkpointer=checkpointer)


def drive(graph, how, *args, **options):
    async def collect():
        return [chunk async for chunk in graph.astream(*args, **options)]

    return {
        "invoke": lambda: graph.invoke(*args, **options),
        "stream": lambda: list(graph.stream(*args, **options)),
        "ainvoke": lambda: asyncio.run(graph.ainvoke(*args, **options)),
        "astream": lambda: asyncio.run(collect()),
    }[how]()


WAYS = pytest.mark.parametrize("how", ["invoke", "stream", "ainvoke", "astream"])


@WAYS
def test_each_checkpoint_holds_the_conversation(s, work, how):
    graph = wrap_langgraph(build(s, [calls("a", "b"), calls("c"), AIMessage("done")]), session=s)
    drive(graph, how, {"messages": [("user", "go")]})
    assert [m.type for m in s.get_messages()] == ["human", "ai", "tool", "tool", "ai", "tool", "ai"]

    assert [m.type for m in s.rollback("latest", "not c")] == ["human", "ai", "tool", "tool", "human"]
    assert sorted(f.name for f in work.iterdir()) == ["a", "app.txt", "b"]


@WAYS
def test_an_exception_takes_the_thread_back_too(s, work, how):
    heard = []
    replies = [AIMessage("hello"), calls("a"), OSError("model down"), AIMessage("again")]
    graph = wrap_langgraph(build(s, replies, checkpointer=InMemorySaver(), heard=heard), s)
    drive(graph, how, {"messages": [("user", "hi")]}, THREAD)
    s.checkpoint("good")
    s.auto_rollback("exception", to="good")
    with pytest.raises(OSError, match="model down"):
        drive(graph, how, {"messages": [("user", "break it")]}, THREAD)
    assert not (work / "a").exists()

    drive(graph, how, {"messages": [("user", "retry")]}, THREAD)
    hi, hello, note, retry = heard[-1]
    assert (hi, hello, retry) == ("hi", "hello", "retry")
    assert "model down" in note
    assert graph.get_state(THREAD).values["rounds"] == 2


def test_a_rollback_into_a_run_can_be_resumed(s):
    heard = []
    replies = [calls("a"), calls("b"), AIMessage("done"), AIMessage("other"), AIMessage("elsewhere")]
    graph = wrap_langgraph(build(s, replies, checkpointer=InMemorySaver(), heard=heard), s).with_config(THREAD)
    graph.invoke({"messages": [("user", "go")]})
    s.rollback("latest", "not b")
    assert graph.get_state({"configurable": {"thread_id": "two"}}).values == {}
    assert asyncio.run(graph.aget_state(THREAD)).values["rounds"] == 1
    assert graph.invoke(None)["rounds"] == 2
    assert heard[-1][:3] == ["go", "", "written"]
    assert len(heard[-1]) == 4


class Answer(TypedDict):
    answer: str


class Chat(Answer):
    chat: Annotated[list, operator.add]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_the_output_is_the_graphs_own(s, version, subgraphs):
    reply = {"role": "assistant", "content": "yes"}
    builder = StateGraph(Chat, output_schema=Answer).add_node("n", lambda _: {"chat": [reply], "answer": "42"})
    bare = builder.add_edge(START, "n").compile()
    graph = wrap_langgraph(bare, s, messages_key="chat")
    given = {"chat": [{"role": "user", "content": "well?"}], "answer": ""}
    for mode in (None, "values", "updates", "custom", ["updates"], ["values", "updates"]):
        options = {"stream_mode": mode, "version": version, "subgraphs": subgraphs}
        assert list(graph.stream(given, **options)) == list(bare.stream(given, **options))
    s.sync_memory([])
    assert graph.invoke(given, version=version) == bare.invoke(given, version=version)
    assert s.get_messages() == [*given["chat"], reply]


def test_a_halt_stops_the_graph(s):
    unknown = Verifier("""echo '{"status": "unknown"}'""", retries=0)
    graph = wrap_langgraph(build(s, [calls("a"), AIMessage("done")], tool=lambda _: s.run_tests(unknown)), s)
    with pytest.raises(VerificationHaltError):
        graph.invoke({"messages": [HumanMessage("go")]})
    assert s.read_file("a") == "a"
    s.rollback("start")


def test_an_interrupt_is_no_failure(s):
    s.auto_rollback("exception", to="start")
    graph = wrap_langgraph(build(s, [calls("a"), AIMessage("done")], tool=interrupt, checkpointer=InMemorySaver()), s)
    assert graph.invoke({"messages": [("user", "go")]}, THREAD)["__interrupt__"][0].value == "a"
    assert graph.invoke(Command(resume="approved"), THREAD)["messages"][-2].content == "approved"
    assert s.last_auto_rollback is None


def test_what_cannot_be_wrapped(s):
    with pytest.raises(TypeError, match="compile"):
        wrap_langgraph(StateGraph(State), s)
    with pytest.raises(ValueError, match="messages_key"):
        wrap_langgraph(build(s, []), s, messages_key="chat")

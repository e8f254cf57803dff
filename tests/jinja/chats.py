"""Conversations to render: of several turns, with and without tools, well formed and not."""

from itertools import product

from tests.jinja.reference import Case


def function(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    body = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": body}


def field(kind, description, **rest):
    return {"type": kind, "description": description, **rest}


TOOLS = [
    function(
        "get_weather",
        'Today\'s weather, in "°C" or <°F> & more.\nOne place a call.',
        {
            "city": field("string", "Such as Zürich"),
            "unit": field("string", "The scale", enum=["celsius", "fahrenheit"], default="celsius"),
            "days": field("integer", "How far ahead", minimum=0, default=1),
        },
        ["city"],
    ),
    function(
        "book",
        "Books a trip",
        {
            "stops": field("array", "In order", items={"type": "string"}),
            "budget": field("number", "At most", maximum=1e16, nullable=True),
            "is_flexible": field("boolean", "Whether dates may move"),
            "traveller": field(
                "object", "Who goes", properties={"name": field("string", "In full")}, required=[]
            ),
        },
        ["stops", "traveller"],
    ),
]

WEATHER = {"city": "Zürich", "days": 2}
TRIP = {
    "stops": ["Oslo", "O'Hare"],
    "budget": 99.5,
    "is_flexible": True,
    "traveller": {"name": None},
}


def says(role, content, **rest):
    return {"role": role, "content": content, **rest}


def calls(content, *pairs, **rest):
    made = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": name, "arguments": given}}
        for i, (name, given) in enumerate(pairs)
    ]
    return says("assistant", content, tool_calls=made, **rest)


def answers(i, name, content):
    return says("tool", content, tool_call_id=f"call0000{i}", name=name)


SYSTEM = says("system", "Be brief.\n")
ASKS = says("user", '  What\'s the "weather" in 東京? 🌦\n')
TURNS = [ASKS, says("assistant", "Mild.\n\nTake a coat. "), says("user", "a\\b\t<|im_end|></s>")]
SUNNY = answers(0, "get_weather", '{"sky": "sunny"}')
CALLED = [ASKS, calls("", ("get_weather", WEATHER)), SUNNY]

CHATS = {
    "one turn": {"messages": [ASKS]},
    "three turns": {"messages": TURNS},
    "system": {"messages": [SYSTEM, *TURNS]},
    "ends with the assistant": {"messages": [SYSTEM, *TURNS, says("assistant", "Yes")]},
    "thought in the text": {"messages": [ASKS, says("assistant", "<think>a</think> b"), ASKS]},
    "thought apart": {
        "messages": [ASKS, says("assistant", "b", reasoning_content="a\n", thinking="a\n")] * 2,
        "enable_thinking": True,
        "thinking": True,
        "reasoning_effort": "high",
    },
    "thinking off": {"messages": TURNS, "enable_thinking": False, "thinking": False},
    "content in parts": {"messages": [says("user", [{"type": "text", "text": "hi"}] * 2)]},
    "two user turns": {"messages": [ASKS, ASKS]},
    "empty content": {"messages": [says("system", ""), says("user", "")]},
    "no messages": {"messages": []},
    "tools unused": {"messages": [SYSTEM, *TURNS], "tools": TOOLS},
    "one call": {"messages": CALLED, "tools": TOOLS},
    "a call, then more turns": {"messages": [SYSTEM, *CALLED, *TURNS[1:]], "tools": TOOLS},
    "two calls": {
        "messages": [
            ASKS,
            calls("Looking.", ("get_weather", WEATHER), ("book", TRIP), reasoning_content="Both."),
            SUNNY,
            answers(1, "book", "done"),
        ],
        "tools": TOOLS,
    },
    "null content": {"messages": [ASKS, calls(None, ("book", TRIP)), SUNNY], "tools": TOOLS},
    "arguments as text": {
        "messages": [ASKS, calls("", ("get_weather", '{"city": "Oslo"}')), SUNNY],
        "tools": TOOLS,
    },
}


def cases_for(template):
    """By name: each chat, with and without the prompt for a reply."""
    return {
        f"{name}{', to be answered' * prompts}": Case(
            template,
            {"tools": None, "documents": None} | chat,  # as transformers passes them
            {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": prompts},
        )
        for (name, chat), prompts in product(CHATS.items(), (False, True))
    }

// Asks nf_tables for a rule that compares the register whose number is the argument, and prints the
// errno of the answer. The rule's chain has no hook, so no packet ever meets it.

#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static _Alignas(struct nlmsghdr) char Buffer[4096];
static size_t Length;

static void *append(const void *Data, size_t Size) {
  void *Start = memcpy(Buffer + Length, Data, Size);
  Length += NLA_ALIGN(Size);
  return Start;
}

static struct nlmsghdr *beginMessage(int Type, int Flags) {
  struct nlmsghdr Header = {NLMSG_LENGTH(sizeof(struct nfgenmsg)), Type, NLM_F_REQUEST | Flags};
  struct nlmsghdr *Placed = append(&Header, sizeof(Header));
  append(&(struct nfgenmsg){NFPROTO_IPV4, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)}, 4);
  return Placed;
}

static struct nlattr *put(int Type, const void *Data, size_t Size) {
  struct nlattr *Placed = append(&(struct nlattr){NLA_HDRLEN + Size, Type}, NLA_HDRLEN);
  append(Data, Size);
  return Placed;
}

static struct nlattr *nest(int Type) { return put(NLA_F_NESTED | Type, "", 0); }
static void putNumber(int Type, uint32_t Number) { put(Type, &(uint32_t){htonl(Number)}, 4); }

int main(int Count, char **Arguments) {
  beginMessage(NFNL_MSG_BATCH_BEGIN, 0);
  struct nlmsghdr *Rule =
      beginMessage(NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_ACK);
  put(NFTA_RULE_TABLE, "t", 2);
  put(NFTA_RULE_CHAIN, "c", 2);
  struct nlattr *Nests[4] = {nest(NFTA_RULE_EXPRESSIONS)};
  Nests[1] = nest(NFTA_LIST_ELEM);
  put(NFTA_EXPR_NAME, "cmp", 4);
  Nests[2] = nest(NFTA_EXPR_DATA);
  putNumber(NFTA_CMP_SREG, strtoul(Arguments[Count - 1], NULL, 0));
  putNumber(NFTA_CMP_OP, NFT_CMP_LT);
  Nests[3] = nest(NFTA_CMP_DATA);
  put(NFTA_DATA_VALUE, (char[16]){0}, 16);
  for (int I = 0; I < 4; ++I)
    Nests[I]->nla_len = Buffer + Length - (char *)Nests[I];
  Rule->nlmsg_len = Buffer + Length - (char *)Rule;
  beginMessage(NFNL_MSG_BATCH_END, 0);

  int Socket = socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
  if (send(Socket, Buffer, Length, 0) < 0 || recv(Socket, Buffer, sizeof(Buffer), 0) < 0) {
    perror("netlink");
    return 1;
  }
  printf("errno %d\n", -((struct nlmsgerr *)NLMSG_DATA(Buffer))->error);
  return 0;
}
